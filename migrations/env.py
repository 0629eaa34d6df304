from shared.db.migrate import run_migrations
from shared.model.errors import SetupError
from shared.settings import DatabaseSettings, load

try:
    run_migrations(lambda: load(DatabaseSettings))
except SetupError as error:
    raise SystemExit(f"tidings: {error}") from None
