"""Prometheus's own checker. conda-forge's Prometheus comes without it, so it is unpacked from the system's apt."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from tidings.local.files import make_directory
from tidings.places import programs_directory


def promtool(*arguments):
    result = subprocess.run([_find(), *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def _find():
    if installed := shutil.which("promtool"):
        return installed
    unpacked = programs_directory() / "promtool"
    if not unpacked.exists():
        assert shutil.which("apt-get"), "put promtool on the PATH, as with `brew install prometheus`"
        make_directory(unpacked.parent)
        with tempfile.TemporaryDirectory(dir=unpacked.parent) as scratch:
            _unpack(Path(scratch)).replace(unpacked)
    return unpacked


def _unpack(scratch):
    """With package lists of its own, so that it needs no root and installs nothing."""

    def call(*command):
        return subprocess.run(command, cwd=scratch, check=True, stdout=subprocess.PIPE).stdout

    (scratch / "lists" / "partial").mkdir(parents=True)
    private = ("-o", f"Dir::State::Lists={scratch / 'lists'}", "-o", f"Dir::Cache={scratch}")
    call("apt-get", *private, "update")
    # It has had a package of its own since Debian 13.
    package = "promtool" if call("apt-cache", *private, "search", "-n", "^promtool$") else "prometheus"
    call("apt-get", *private, "download", package)
    call("dpkg", "--extract", next(scratch.glob("*.deb")), "files")
    return scratch / "files/usr/bin/promtool"
