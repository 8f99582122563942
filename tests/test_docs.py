"""The manual's code runs, and its links lead somewhere."""

import re

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md"])
def test_the_code_on_a_page_runs_as_one_program(python, tmp_path, page):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    assert blocks
    (tmp_path / "page.py").write_text("\n".join(blocks))
    python(tmp_path / "page.py").succeed()


def test_links_lead_to_files():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_the_state_diagrams_match_the_tables():
    from docs import diagrams

    page = diagrams.PAGE.read_text()
    assert "stateDiagram" in page
    assert page == diagrams.redrawn(page), "run python docs/diagrams.py"
