"""mypy must accept this program, except for the lines that are marked, which it must reject."""

import subprocess
import sys
from pathlib import Path

import tinyray
from tests.support import ROOT

PROGRAM = """\
from typing import assert_type

import tinyray
from tinyray import ObjectRef


@tinyray.remote
def label(number: int) -> str:
    return str(number)


@tinyray.remote(num_cpus=1)
def add(left: int, right: int) -> int:
    return left + right


assert_type(label.remote(1), ObjectRef[str])
assert_type(tinyray.get(label.remote(1)), str)
assert_type(tinyray.get([add.remote(1, 2)]), list[int])
assert_type(tinyray.get(label.options(num_cpus=0).remote(1)), str)
assert_type(tinyray.get(label.remote(add.remote(1, 2))), str)
assert_type(tinyray.get(tinyray.put(1.5)), float)
assert_type(tinyray.wait([label.remote(1)])[0], list[ObjectRef[str]])


async def main() -> None:
    assert_type(await label.remote(1), str)


label.remote("one")  # rejected
label.remote(label.remote(1))  # rejected
add.remote(1)  # rejected
add.options(num_cpus=0).remote(1, "two")  # rejected
tinyray.get(1)  # rejected
"""


def test_mypy_knows_the_types_of_remote_calls(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", program]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    flagged = {int(line.split(":")[1]) for line in report.stdout.splitlines() if ": error:" in line}
    marked = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# rejected")}
    assert flagged == marked, report.stdout + report.stderr


def test_the_package_is_marked_as_typed():
    assert Path(tinyray.__file__).with_name("py.typed").is_file()
