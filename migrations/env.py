from shared.model.errors import SetupError
from shared.store.migrate import run_migrations

try:
    run_migrations()
except SetupError as error:
    raise SystemExit(f"tidings: {error}") from None
