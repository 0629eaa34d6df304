"""`download PACKAGE VERSION` does the work of `programs.install`."""

import asyncio
import fcntl
import shutil
import sys

import rattler

from tidings.local.programs import COMPLETE, prefix_of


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
