"""Where the local stack keeps things.

Root gets system directories: its PostgreSQL runs as another user, who cannot enter root's home.
"""

import os
from pathlib import Path

import platformdirs


def is_root() -> bool:
    return os.geteuid() == 0


def programs_directory() -> Path:
    if chosen := os.environ.get("TIDINGS_CACHE_DIR"):
        return Path(chosen).expanduser().resolve()
    return Path("/var/cache/tidings") if is_root() else platformdirs.user_cache_path("tidings")


def default_data_directory() -> Path:
    return (Path("/var/lib/tidings") if is_root() else platformdirs.user_data_path("tidings")) / "dev"
