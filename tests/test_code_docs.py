"""The pages about the code name only files, and things in them, that exist."""

import re

import pytest

from tests.support import ROOT

PAGES = ["docs/architecture.md", "CONTRIBUTING.md"]


def quoted_on(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", (ROOT / page).read_text())
    return re.findall(r"`([^`]+)`", prose)


@pytest.mark.parametrize("page", PAGES)
def test_every_path_exists(page):
    paths = [
        text for text in quoted_on(page) if re.fullmatch(r"[\w./]+(/|/run|\.py|\.md|\.txt|\.toml)", text)
    ]
    assert len(paths) > 20
    assert [
        path for path in paths if not ((ROOT / "tinyray" / path).exists() or (ROOT / path).exists())
    ] == []


@pytest.mark.parametrize("page", PAGES)
def test_every_class_and_constant_exists(page):
    source = "\n".join(path.read_text() for path in (ROOT / "tinyray").rglob("*.py"))
    defined = set(re.findall(r"(?m)^(?:class )?([A-Z]\w+)", source))
    names = [text for text in quoted_on(page) if re.fullmatch(r"[A-Z]\w+", text)]
    assert names
    assert [name for name in names if name not in defined] == []
