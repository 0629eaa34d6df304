import os

import pytest

from tests.local.support import clean_environment


@pytest.fixture(autouse=True)
def _alone(monkeypatch, tmp_path):
    """No setting, .env or running dev of the person who runs the tests is seen."""
    monkeypatch.chdir(tmp_path)
    for name in os.environ.keys() - clean_environment().keys():
        monkeypatch.delenv(name)
    monkeypatch.setenv("TIDINGS_HOME", str(tmp_path))
