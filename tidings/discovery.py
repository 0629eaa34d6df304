"""Lets other commands find each running `tidings dev` of this user."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from tidings.locks import try_lock
from tidings.places import home_directory


@dataclass(frozen=True)
class RunningDev:
    url: str
    api_key: str = field(repr=False)
    secret_key: str = field(repr=False)
    #: The TIDINGS_ variables of its processes, for the commands that work on its servers.
    settings: dict[str, str] = field(default_factory=dict, repr=False)


def _directory() -> Path:
    return home_directory() / "running"


@contextmanager
def registered(dev: RunningDev) -> Iterator[None]:
    """The entry counts only while it is locked: the port of a killed dev may be another program's by now."""
    _directory().mkdir(mode=0o700, exist_ok=True)
    path = _directory() / f"{urlsplit(dev.url).port}.json"
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as entry:
        try_lock(entry)
        json.dump(asdict(dev), entry)
        entry.flush()
        Path(entry.name).replace(path)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def running_devs() -> list[RunningDev]:
    found = []
    for path in sorted(_directory().glob("*.json")):
        with suppress(FileNotFoundError), path.open() as entry:
            if not try_lock(entry, shared=True):
                found.append(RunningDev(**json.load(entry)))
    return found
