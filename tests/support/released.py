"""An earlier commit of Tidings, installed with its own pinned libraries, and kept for the next run."""

import fcntl
import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

from tidings.places import programs_directory

ROOT = Path(__file__).parents[2]


def install(commit):
    """Returns its Python and its source directory. It needs the repository's history."""
    # A name such as HEAD moves, and would find the install of another commit.
    commit = subprocess.check_output(["git", "rev-parse", "--verify", commit], cwd=ROOT, text=True).strip()
    directory = programs_directory() / "released" / commit
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory / ".installed").exists():
            archive = subprocess.run(["git", "archive", commit], cwd=ROOT, stdout=subprocess.PIPE, check=True)
            with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
                tar.extractall(directory, filter="data")
            subprocess.run(
                [
                    os.environ.get("UV", "uv"),
                    "sync",
                    "--quiet",
                    f"--python={sys.executable}",
                    "--no-dev",
                    "--extra=apprise",
                    "--compile-bytecode",
                ],
                cwd=directory,
                env=os.environ | {"UV_PROJECT_ENVIRONMENT": str(directory / ".venv"), "VIRTUAL_ENV": ""},
                check=True,
            )
            (directory / ".installed").touch()
    return str(directory / ".venv/bin/python"), directory
