"""The manual's code runs, and its links lead somewhere."""

import inspect
import os
import re

import pytest

import tinyray
from docs import reference
from tests.support import ROOT
from tinyray._api import options
from tinyray._autoscaler.config import parse_config

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
PROGRAMS = (
    *("guide", "actors", "values", "utilities", "lifecycle", "timeouts", "memory", "failures"),
    *("debugging", "logs", "dashboard", "scheduling", "environments", "serve"),
)


def blocks_on(page, language="python"):
    blocks = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    assert blocks
    return blocks


def code_on(page, language="python"):
    return "\n".join(blocks_on(page, language))


@pytest.fixture
def tutorial(tmp_path, monkeypatch):
    """Its files, as the reader saves them. A block that names none belongs to the first steps."""
    monkeypatch.chdir(tmp_path)
    for block in blocks_on("docs/tutorial.md"):
        named = re.match(r"# (\w+\.py)", block)
        with open(named[1] if named else "steps.py", "a") as file:
            file.write(block)


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in PROGRAMS)])
def test_the_code_on_a_page_runs_as_one_program(python, tmp_path, page):
    (tmp_path / "page.py").write_text(f"import os\nos.chdir({str(tmp_path)!r})\n{code_on(page)}")
    python(tmp_path / "page.py").succeed()


@pytest.mark.long
def test_the_tutorials_first_steps_run(python, tutorial, tmp_path):
    assert python(tmp_path / "steps.py").succeed().stdout.startswith("[('sys', ")


@pytest.mark.long
def test_the_tutorials_job_skips_a_file_that_hangs(python, tutorial, tmp_path):
    (trap := tmp_path / "trap").mkdir()
    (trap / "fine.py").write_text("import os")
    os.mkfifo(trap / "stuck.py")
    shown = blocks_on("docs/tutorial.md", "console")[0].partition("survey.py trap\n")[2]
    assert python(tmp_path / "survey.py", trap).succeed().stdout == shown


def test_the_tutorials_bug_is_found_and_its_fix_passes(python, tutorial, tmp_path):
    before = python("-m", "pytest", tmp_path, "-k", "counts_once")
    assert before.wait() == 1
    assert "CRASH: scan#" in before.stdout

    lines = code_on("docs/tutorial.md", "diff").splitlines()
    old, new = ("\n".join(line[1:] for line in lines if line[:1] != sign) for sign in "+-")
    (tmp_path / "survey.py").write_text((tmp_path / "survey.py").read_text().replace(old, new))
    assert "2 passed" in python("-m", "pytest", tmp_path).succeed().stdout


def test_the_tests_in_the_manual_pass(python, tmp_path):
    (tmp_path / "test_page.py").write_text(code := code_on("docs/testing.md"))
    assert f"{code.count('def test_')} passed" in python("-m", "pytest", tmp_path).succeed().stdout


def test_the_autoscalers_example_is_accepted():
    assert parse_config(code_on("docs/autoscaler.md", "toml")).node_types.keys() == {"small", "gpu"}


def test_the_reference_matches_the_docstrings():
    assert reference.PAGE.read_text() == reference.reference(), "run python -m docs.reference"


def test_every_public_function_has_a_docstring():
    things = [thing for _, things in reference.documented() for thing in things.values()]
    assert [thing.__name__ for thing in things if inspect.isfunction(thing) and not thing.__doc__] == []


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (tinyray.init, inspect.signature(tinyray.init).parameters),
        (tinyray.remote, [*options.FOR_TASKS, *options.FOR_ACTORS]),
        (tinyray.method, options.FOR_METHODS),
    ],
)
def test_every_option_is_in_a_docstring(function, names):
    assert [name for name in names if f"`{name}`" not in function.__doc__] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [
        page.name for page in PAGES if page.name not in ("README.md", *re.findall(r"\w+\.md", readme))
    ] == []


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
