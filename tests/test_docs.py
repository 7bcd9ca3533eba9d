import re

import pytest

from tests.docs import ROOT, run_page
from tests.judges.endpoint import Endpoint

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
ELSEWHERE = re.compile(r"<!-- tested by (\S+?)(?:::\S+)? -->")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@each_page
def test_its_examples_run(page, tmp_path):
    if elsewhere := ELSEWHERE.match(page.read_text()):
        assert "run_page" in (ROOT / elsewhere[1]).read_text()
        return
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    with Endpoint() as judge:
        run_page(page, tmp_path, judge.env)


@each_page
def test_its_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
