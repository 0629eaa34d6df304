import tempfile
from contextlib import contextmanager
from pathlib import Path

from tidings.places import is_root


@contextmanager
def scratch_directory():
    """A temporary directory that can hold a PostgreSQL, also under root, whose TMPDIR may be private."""
    with tempfile.TemporaryDirectory(prefix="tidings-", dir="/tmp" if is_root() else None) as name:
        if is_root():
            Path(name).chmod(0o711)
        yield Path(name)
