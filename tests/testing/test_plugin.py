"""The plugin as its users meet it: in a pytest of their own, with no conftest."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import xml.etree.ElementTree as ElementTree
from importlib.metadata import entry_points

import pytest

from tests.support import ROOT

SUITE = ROOT / "tests" / "testing" / "suite.py"


def run_pytest(folder, *arguments, code=0):
    # A checkout that was installed before the entry point existed does not have it.
    load = [] if entry_points(group="pytest11", name="pytest_tinyray") else ["-p", "pytest_tinyray"]
    (folder / "pytest.ini").write_text("[pytest]\nasyncio_default_fixture_loop_scope = function\n")
    command = [sys.executable, "-m", "pytest", "-c", "pytest.ini", "--rootdir=.", *load, *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=110)
    assert result.returncode == code, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    """One run of `suite.py`: its folder, its output, and the failures and errors of each test."""
    folder = tmp_path_factory.mktemp("suite")
    (folder / "test_suite.py").write_text(SUITE.read_text())
    options = "--import-mode=importlib", "--junitxml=results.xml", "--cov=.", "--cov-report=json"
    try:
        output = run_pytest(folder, *options, code=1)
    finally:
        if (folder / "stray").exists():
            os.kill(int((folder / "stray").read_text()), signal.SIGKILL)
    problems = {}
    for case in ElementTree.parse(folder / "results.xml").iter("testcase"):
        problems[case.get("name")] = problems.get(case.get("name"), "") + "".join(case.itertext())
    return folder, output, problems


def test_the_plugin_in_a_users_suite(suite):
    folder, output, problems = suite
    assert {name: text for name, text in problems.items() if name.startswith("test_passes") and text} == {}
    assert sum(name.startswith("test_passes") for name in problems) == SUITE.read_text().count(
        "def test_passes"
    )

    assert f"process {(folder / 'stray').read_text()}: sleep 300" in problems["test_leaks_a_stray"]
    for leak in ("job ", "actor Counter", "a BUSY worker", "for {'CPU': 1.0}, GRANTED", "object "):
        assert leak in problems["test_leaks_a_job"]
    assert "resource CPU: 1 not returned" in problems["test_leaks_a_resource"]
    assert "bytes that belong to no object" in problems["test_leaks_a_resource"]
    assert "unfinished task nap" in problems["test_strict_with_a_running_task"]
    assert "unfinished task, which the worker" in problems["test_strict_with_a_running_grandchild"]
    assert "ZeroDivisionError" in problems["test_strict_with_an_unfetched_error"]
    assert "Did you mean 'strict'" in problems["test_a_misspelt_option"]
    assert "nodes cannot be set on the shared cluster" in problems["test_shaping_the_shared_cluster"]

    report = output.partition("_ test_fails_with_a_story _")[2]
    assert ") last words" in report.partition("Captured stdout call")[2]
    assert "drop KillLocalActor request" in report.partition("tinyray faults")[2]
    assert "DEAD, Counter" in report.partition("tinyray lifecycle events")[2]

    lines = dict(enumerate(SUITE.read_text().splitlines(), 1))
    measured = json.loads((folder / "coverage.json").read_text())["files"]["test_suite.py"]
    in_workers = {number for number, line in lines.items() if line.endswith("# in a worker")}
    never = {number for number, line in lines.items() if line.endswith("# never")}
    assert in_workers and in_workers <= set(measured["executed_lines"])
    assert never and never <= set(measured["missing_lines"])


def test_the_example_suite_and_the_tests_in_the_manual_pass_under_xdist(tmp_path):
    shutil.copytree(ROOT / "examples" / "testing", tmp_path, dirs_exist_ok=True)
    page = (ROOT / "docs" / "testing.md").read_text()
    blocks = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    (tmp_path / "test_manual.py").write_text("\n".join(blocks))
    count = sum(path.read_text().count("def test_") for path in tmp_path.glob("test_*.py"))
    assert f"{count} passed" in run_pytest(tmp_path, "-n", "2")


def test_a_suite_that_does_not_use_the_plugin_never_imports_tinyray(tmp_path):
    (tmp_path / "test_other.py").write_text(
        "import sys\ndef test_it():\n"
        "    assert 'pytest_tinyray' in sys.modules and 'tinyray' not in sys.modules\n"
    )
    assert "1 passed" in run_pytest(tmp_path)
