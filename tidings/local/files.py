"""Directories and files of the local servers."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tidings.places import is_root

# Others may pass through but not list: under root, PostgreSQL's user has to reach its own files.
_TRAVERSABLE = 0o711


def make_directory(path: Path) -> None:
    """Creates it and its parents. One that exists is not ours to change, and keeps its permissions."""
    if not path.is_dir():
        make_directory(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        if is_root():
            path.chmod(_TRAVERSABLE)


def write_private(path: Path, text: str) -> None:
    """Replaces the file in one step, with one that only its owner can read."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as draft:
        draft.write(text)
    Path(draft.name).replace(path)


@contextmanager
def json_file(path: Path) -> Iterator[dict[str, Any]]:
    """Values that outlive a restart. Changes are saved on leaving."""
    values: dict[str, Any] = json.loads(path.read_bytes()) if path.exists() else {}
    yield values
    write_private(path, json.dumps(values, indent=2))
