"""Where the local stack keeps things.

Root gets system directories: its PostgreSQL runs as another user, who cannot enter root's home.
"""

import os
from pathlib import Path

import platformdirs


def is_root() -> bool:
    return os.geteuid() == 0


def programs_directory() -> Path:
    return _chosen("TIDINGS_CACHE_DIR") or (
        Path("/var/cache/tidings") if is_root() else platformdirs.user_cache_path("tidings")
    )


def home_directory() -> Path:
    """Holds the default data of `tidings dev`, and the list of those that are running."""
    return _chosen("TIDINGS_HOME") or (
        Path("/var/lib/tidings") if is_root() else platformdirs.user_data_path("tidings")
    )


def _chosen(variable: str) -> Path | None:
    value = os.environ.get(variable)
    return Path(value).expanduser().resolve() if value else None
