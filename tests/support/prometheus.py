"""The real promtool and Alertmanager. conda-forge has neither, so they come from PATH or else from apt."""

import json
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.support.waiting import eventually
from tidings.local.files import make_directory
from tidings.local.ports import Port, answers_ok
from tidings.places import programs_directory


def promtool(*arguments):
    # It has had a package of its own since Debian 13.
    program = shutil.which("promtool") or _from_debian("promtool", "prometheus")
    result = subprocess.run([program, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@contextmanager
def alertmanager(config, directory):
    """Runs it on loopback, and yields a function that gives it an alert."""
    name = "prometheus-alertmanager"
    program = Path(shutil.which(name) or shutil.which("alertmanager") or _from_debian(name))
    (file := directory / "alertmanager.yml").write_text(json.dumps(config))
    port = Port()
    address = f"127.0.0.1:{port.number}"
    options = [f"--config.file={file}", f"--storage.path={directory}", f"--web.listen-address={address}"]
    root = program.parent.parent.parent  # see `_from_debian`
    process = subprocess.Popen([program, *options, "--cluster.listen-address="], cwd=root)
    try:
        eventually(lambda: answers_ok(port.number, "/-/ready"))
        yield lambda alert: httpx.post(f"http://{address}/api/v2/alerts", json=[alert]).raise_for_status()
    finally:
        process.kill()
        process.wait()


def _from_debian(name, *older_packages):
    root = programs_directory() / "debian" / name
    if not root.exists():
        assert shutil.which("apt-get"), f"put {name} on the PATH"
        make_directory(root.parent)
        with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
            files = _unpack([name, *older_packages], Path(scratch))
            # Debian's builds read their templates from a fixed path. This makes it relative, at equal length.
            program = files / "usr/bin" / name
            program.write_bytes(
                program.read_bytes().replace(b"/usr/share/prometheus", b"usr//share/prometheus")
            )
            if not root.exists():  # another test process may have been quicker
                files.rename(root)
    return root / "usr/bin" / name


def _unpack(packages, scratch):
    """The first of them that apt has. With package lists of its own, it needs no root and installs nothing."""

    def call(*command):
        return subprocess.run(command, cwd=scratch, check=True, stdout=subprocess.PIPE, timeout=120).stdout

    (scratch / "lists" / "partial").mkdir(parents=True)
    private = ("-o", f"Dir::State::Lists={scratch / 'lists'}", "-o", f"Dir::Cache={scratch}")
    call("apt-get", *private, "update")
    package = next(each for each in packages if call("apt-cache", *private, "search", "-n", f"^{each}$"))
    call("apt-get", *private, "download", package)
    call("dpkg", "--extract", next(scratch.glob("*.deb")), "files")
    return scratch / "files"
