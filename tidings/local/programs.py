"""Programs from conda-forge, each version in a prefix of its own, installed once."""

import asyncio
import fcntl
import shutil
import sys
import time
from pathlib import Path

lazy import rattler

from shared.model.errors import SetupError
from tidings.local.files import make_directory
from tidings.local.process import Process, Sleep, python_module
from tidings.places import programs_directory

COMPLETE = ".complete"


def prefix_of(package: str, version: str) -> Path:
    return programs_directory() / f"{package}-{version}"


def install(package: str, version: str, sleep: Sleep = time.sleep) -> Path:
    """Returns the prefix. Once it is complete, this needs no network."""
    prefix = prefix_of(package, version)
    if not (prefix / COMPLETE).exists():
        make_directory(prefix.parent)
        # In a process of its own, as rattler's threads cannot be interrupted.
        child = Process(python_module(__name__, package, version), umask=0o022)
        if child.wait(sleep) != 0:
            raise SetupError(f"could not install {package} {version} from conda-forge; the cause is above")
    return prefix


async def download(package: str, version: str) -> None:
    prefix = prefix_of(package, version)
    with (prefix.parent / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (prefix / COMPLETE).exists():
            return
        if prefix.exists():
            shutil.rmtree(prefix)  # left by an interrupted install
        print(f"Installing {package} {version} from conda-forge into {prefix}", file=sys.stderr)
        records = await rattler.solve(
            ["conda-forge"],
            [f"{package} {version}.*"],
            gateway=rattler.Gateway(cache_dir=prefix.parent / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        megabytes = sum(record.size or 0 for record in records) / 1e6
        print(f"  {len(records)} packages, {megabytes:.0f} MB", file=sys.stderr)
        await rattler.install(records, prefix, cache_dir=prefix.parent / "packages", show_progress=True)
        (prefix / COMPLETE).touch()


if __name__ == "__main__":
    try:
        asyncio.run(download(*sys.argv[1:]))
    except Exception as error:  # rattler's errors share no base class
        sys.exit(f"{type(error).__name__}: {error}")
