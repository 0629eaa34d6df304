"""Programs from conda-forge, each version in a prefix of its own, installed once."""

import time
from pathlib import Path

from shared.model.errors import SetupError
from tidings.local.files import make_directory
from tidings.local.process import Pause, Process, python_module
from tidings.places import programs_directory

COMPLETE = ".complete"


def prefix_of(package: str, version: str) -> Path:
    return programs_directory() / f"{package}-{version}"


def install(package: str, version: str, pause: Pause = time.sleep) -> Path:
    """Returns the prefix. Once it is complete, this needs no network."""
    prefix = prefix_of(package, version)
    if not (prefix / COMPLETE).exists():
        make_directory(prefix.parent)
        # In a process of its own, as rattler's threads cannot be interrupted.
        download = Process(python_module("tidings.local.download", package, version), umask=0o022)
        if download.wait(pause) != 0:
            raise SetupError(f"could not install {package} {version} from conda-forge; the cause is above")
    return prefix
