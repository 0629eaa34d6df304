import re
import tomllib

from tests.support.manual import ROOT


def test_the_lowest_version_allowed_of_each_library_is_the_one_that_is_tested():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project, pins = settings["project"], settings["tool"]["uv"]["constraint-dependencies"]
    required = sum(project["optional-dependencies"].values(), project["dependencies"])
    lowest = [re.sub(r"(?:\[\w+\])?>=([^,]+).*", r"==\1", each) for each in required]
    assert [each for each in lowest if each not in pins] == []
