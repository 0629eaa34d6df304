import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
WRITE = re.compile(r"(?:UPDATE|INSERT INTO|DELETE FROM) states\b|(?:update|insert|delete)\(states\b")


def test_only_the_lifecycle_package_writes_states():
    sources = [
        path
        for package in ("gateway", "shared", "tidings", "worker")
        for path in (ROOT / package).rglob("*.py")
    ]
    assert {path.parent for path in sources if WRITE.search(path.read_text())} == {ROOT / "shared/lifecycle"}
