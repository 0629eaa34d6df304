"""Installing, with conda-forge stood in for. The other tests here run what the real one provides."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import rattler

from tidings.local import programs
from tidings.local.files import make_directory
from tidings.local.programs import download


@pytest.fixture
def installs(monkeypatch, tmp_path):
    prefixes = []

    async def solve(*_, **__):
        return []

    async def install(records, prefix, **_):
        prefixes.append(prefix)
        await asyncio.sleep(0.05)
        prefix.mkdir()
        (prefix / "program").touch()

    monkeypatch.setenv("TIDINGS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(rattler, "solve", solve)
    monkeypatch.setattr(rattler, "install", install)
    return prefixes


def test_concurrent_callers_install_once(installs):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: asyncio.run(download("mailpit", "1")), range(4)))
    assert len(installs) == 1


def test_an_interrupted_install_is_redone(installs):
    prefix = programs.prefix_of("mailpit", "1")
    prefix.mkdir()
    (prefix / "half").touch()
    asyncio.run(download("mailpit", "1"))
    assert {path.name for path in prefix.iterdir()} == {"program", programs.COMPLETE}


def test_what_is_installed_is_not_downloaded_again(installs, monkeypatch):
    asyncio.run(download("mailpit", "1"))
    monkeypatch.delattr(programs, "Process")
    assert programs.install("mailpit", "1") == installs[0]


def test_an_existing_directory_keeps_its_permissions(tmp_path):
    tmp_path.chmod(0o700)
    make_directory(tmp_path / "a/b")
    assert tmp_path.stat().st_mode & 0o777 == 0o700
    assert (tmp_path / "a/b").stat().st_mode & 0o066 == 0


def test_without_the_extra_dev_says_how_to_install_it():
    program = "import sys; sys.modules['rattler'] = None; from tidings.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", program, "dev"], capture_output=True, text=True)
    assert result.returncode == 1
    assert "pip install '.[local]'" in result.stderr
    assert "Traceback" not in result.stderr
