"""The manual's code runs, and its links lead somewhere."""

import re

import pytest

from tests.support import ROOT
from tinyray._autoscaler.config import parse_config

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_on(page, language="python"):
    blocks = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    assert blocks
    return "\n".join(blocks)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(
            f"docs/{name}.md"
            for name in (
                "guide",
                "values",
                "utilities",
                "lifecycle",
                "memory",
                "debugging",
                "scheduling",
                "environments",
                "serve",
            )
        ),
    ],
)
def test_the_code_on_a_page_runs_as_one_program(python, tmp_path, page):
    (tmp_path / "page.py").write_text(f"import os\nos.chdir({str(tmp_path)!r})\n{code_on(page)}")
    python(tmp_path / "page.py").succeed()


def test_the_tests_in_the_manual_pass(python, tmp_path):
    (tmp_path / "test_page.py").write_text(code := code_on("docs/testing.md"))
    assert f"{code.count('def test_')} passed" in python("-m", "pytest", tmp_path).succeed().stdout


def test_the_autoscalers_example_is_accepted():
    assert parse_config(code_on("docs/clusters.md", "toml")).node_types.keys() == {"small", "gpu"}


def test_links_lead_to_files():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_links_lead_to_headings():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", page.read_text()):
            headings = re.findall(
                r"^#+ (.*)", (page.parent / (target or page.name)).read_text(), re.MULTILINE
            )
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], (
                page
            )


def test_the_state_diagrams_match_the_tables():
    from docs import diagrams

    page = diagrams.PAGE.read_text()
    assert "stateDiagram" in page
    assert page == diagrams.redrawn(page), "run python docs/diagrams.py"
