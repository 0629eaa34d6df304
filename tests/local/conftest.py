import pytest

from tests.support.scratch import scratch_directory
from tidings.local.files import make_directory


@pytest.fixture
def place():
    """With a space in its name, as on macOS."""
    with scratch_directory() as scratch:
        make_directory(scratch / "Application Support")
        yield scratch / "Application Support"
