from shared.db.migrate import run_migrations
from shared.model.errors import SetupError

try:
    run_migrations()
except SetupError as error:
    raise SystemExit(f"tidings: {error}") from None
