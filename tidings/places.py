"""Where the local stack keeps things.

Root gets system directories: its PostgreSQL runs as another user, who cannot enter root's home.
"""

import os
from collections.abc import Callable
from pathlib import Path

import platformdirs


def is_root() -> bool:
    return os.geteuid() == 0


def programs_directory() -> Path:
    return _directory("TIDINGS_CACHE_DIR", "/var/cache/tidings", platformdirs.user_cache_path)


def home_directory() -> Path:
    """Holds the default data of `tidings dev`, and the list of those that are running."""
    return _directory("TIDINGS_HOME", "/var/lib/tidings", platformdirs.user_data_path)


def _directory(variable: str, for_root: str, for_user: Callable[[str], Path]) -> Path:
    if chosen := os.environ.get(variable):
        return Path(chosen).expanduser().resolve()
    return Path(for_root) if is_root() else for_user("tidings")
