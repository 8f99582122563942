"""The ways in which a Python program can be started."""

import textwrap

import pytest

PROGRAM = """\
import dataclasses
import tinyray
print("main ran")
OFFSET = 1
@dataclasses.dataclass
class Point:
    x: int

def shift(point):
    return Point(point.x + OFFSET)

@tinyray.remote
def task(point):
    return shift(point)

@tinyray.remote
class Shifter:
    def shift(self, point):
        return shift(point)

result = tinyray.get(Shifter.remote().shift.remote(task.remote(Point(40))))
print("answer", result.x, result == Point(42))
"""


@pytest.mark.parametrize("way", ["script", "module", "-c", "stdin", "REPL"])
def test_a_program_with_no_main_guard_runs_once_and_exits_cleanly(python, tmp_path, way):
    (tmp_path / "program.py").write_text(PROGRAM)
    arguments = {
        "script": ["program.py"],
        "module": ["-m", "program"],
        "-c": ["-c", PROGRAM],
        "stdin": ["-"],
        "REPL": ["-i", "-q"],
    }
    program = python(*arguments[way], stdin=PROGRAM, cwd=tmp_path).succeed()
    assert program.stdout == "main ran\nanswer 42 True\n"
    assert program.stderr.strip(">. \n") == ""


def test_a_program_runs_in_a_child_that_multiprocessing_has_spawned(python, tmp_path):
    definitions, _, work = PROGRAM.replace('print("main ran")\n', "").partition("result =")
    (tmp_path / "program.py").write_text(
        f"{definitions}import multiprocessing\ndef child():\n{textwrap.indent('result =' + work, ' ')}"
        "if __name__ == '__main__':\n multiprocessing.get_context('spawn').Process(target=child).start()\n"
    )
    assert python("program.py", cwd=tmp_path).succeed().stdout == "answer 42 True\n"


def test_a_cell_that_is_run_again_replaces_its_definitions(python):
    cell = """
@tinyray.remote
def version():
    return {0}

@tinyray.remote
class Versioned:
    def version(self):
        return {0}

print(tinyray.get([version.remote(), Versioned.remote().version.remote()]))
"""
    program = python("-i", "-q", stdin="import tinyray\n" + cell.format(1) + cell.format(2))
    assert program.succeed().stdout == "[1, 1]\n[2, 2]\n"


def test_a_result_does_not_reset_the_drivers_own_class(python):
    source = """
import tinyray
class Tally:
    count = 0
echo = tinyray.remote(lambda value: value)
ref = echo.remote(Tally())
Tally.count = 5
print(type(tinyray.get(ref)) is Tally, Tally.count)
"""
    assert python("-c", source).succeed().stdout == "True 5\n"


def test_numpy_is_not_needed(python, tmp_path):
    (tmp_path / "numpy.py").write_text("raise ImportError('numpy is not installed')")
    source = "import tinyray; print(len(tinyray.get(tinyray.remote(lambda v: v).remote(bytes(10**6)))))"
    assert python("-c", source, cwd=tmp_path).succeed().stdout == "1000000\n"


def test_workers_do_not_read_the_programs_input(python):
    source = """
import sys, tinyray
print(repr(tinyray.get(tinyray.remote(lambda: sys.stdin.read()).remote())), input())
"""
    assert python("-c", source, stdin="typed\n").succeed().stdout == "'' typed\n"


def test_a_class_from_main_is_sent_again_when_it_or_what_it_uses_changes(python):
    source = """
import tinyray
factor, extras = 1, []
class Fixed:
    base = 1
    def value(self): return self.base * factor
class Changeable:
    def value(self): return len(extras)
ask = tinyray.remote(lambda thing: thing.value())
def values(): return tinyray.get([ask.remote(Fixed()), ask.remote(Changeable())])
tinyray.init(num_cpus=1)
print(values(), values())
Fixed.base = 2
extras.append(None)
print(values())
factor = 10
print(values())
"""
    assert python("-c", source).succeed().stdout == "[1, 0] [1, 0]\n[2, 1]\n[20, 1]\n"
