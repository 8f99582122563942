"""The page and the example do what they say."""

import re

from tests.support import ROOT

PAGE = (ROOT / "docs/exploring.md").read_text()


def test_the_pages_bug_is_replayed_as_shown_and_its_fix_passes(python, tmp_path):
    bug, fix = re.findall(r"^```python\n(.*?)^```", PAGE, re.M | re.S)
    (tmp_path / "test_shop.py").write_text(bug)
    program = python("-m", "pytest", "--tb=short", re.search(r"--tinyray-seed=\d+", PAGE)[0], cwd=tmp_path)
    assert program.wait() == 1
    shown = re.findall(r"^  ((?:the driver|checkout#|Ledger\.).*)", PAGE, re.M)
    assert shown
    assert re.search(r"\s+(?:E\s+)?".join(map(re.escape, shown)), program.stdout), program.stdout

    (tmp_path / "test_shop.py").write_text(bug.replace("runs=500", "runs=50") + fix)
    python("-m", "pytest", cwd=tmp_path).succeed()


def test_the_example_finds_replays_and_fixes(python):
    output = python(ROOT / "examples/find_a_race.py").succeed().stdout
    assert "the seat was sold twice" in output
    assert output.endswith("same trace: True\nBooking in one step passes 200 schedules.\n")
