"""The manual's examples run, its links lead somewhere, and it names every setting."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import shared.channels.registry  # noqa: F401 - these two define sections of settings
import tidings.client.target  # noqa: F401
from shared.settings import Section

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", ["api", "cli", "operations"])
def test_the_shell_examples_run(new_system, smtp, page):
    system = new_system(smtp_url=smtp.url, email_from="a@example.com").start(workers=0)
    script = "\n".join(blocks(f"docs/{page}.md", "sh"))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        ["bash", "-euxo", "pipefail", "-c", script],
        env=system.environment(url=system.gateway.url, PATH=path, no_proxy="*"),
        cwd=system.directory,
        capture_output=True,
        text=True,
    )
    assert script
    assert result.returncode == 0, result.stdout[-1000:] + result.stderr[-1000:]


def test_the_readmes_example_is_accepted(system):
    [example] = blocks("README.md", "json")
    assert system.post(json.loads(example)).status_code in (200, 202)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_every_setting_is_documented():
    manual = (ROOT / "docs/settings.md").read_text() + (ROOT / "docs/channels.md").read_text()
    sections = [each for parent in Section.__subclasses__() for each in (parent, *parent.__subclasses__())]
    names = {name.upper() for section in sections for name in section.model_fields}
    assert len(names) > 30
    assert [name for name in sorted(names) if not re.search(rf"(\b|TIDINGS_){name}\b", manual)] == []
