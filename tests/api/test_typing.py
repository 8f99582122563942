"""Type checkers must accept these programs, except for the lines that are marked, which they must reject."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import tinyray
from tests.support import ROOT, Puppet

TASKS = """\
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

ACTORS = """\
from collections.abc import Iterator
from typing import Any, assert_type, cast

import tinyray
from tinyray import ObjectRef
from tinyray.actor import ActorHandle, TypedActor, TypedHandle
from tinyray.util import ActorPool


class Named(TypedActor):
    @tinyray.method
    def name(self) -> str:
        return "nobody"


@tinyray.remote(max_restarts=1)
class Counter(Named):
    def __init__(self, start: int) -> None:
        self.count = start

    @tinyray.method
    def add(self, amount: int, *, times: int = 1) -> int:
        self.count += amount * times
        return self.count

    @tinyray.method
    def name(self) -> str:
        assert_type(self.add(0), int)
        return f"{super().name()}'s counter"

    @tinyray.method(max_task_retries=1)
    async def show(self) -> str:
        return str(self.count)

    @tinyray.method(num_returns=2)
    def split(self, by: int) -> tuple[int, int]:
        return divmod(self.count, by)

    @tinyray.method
    def countdown(self) -> Iterator[int]:
        yield from range(self.count, 0, -1)

    @tinyray.method
    def anything(self) -> Any:
        return None

    def unmarked(self) -> None: ...


@tinyray.remote
def bump(counter: TypedHandle[Counter]) -> int:
    return tinyray.get(counter.add.remote(1))


class Plain:
    @tinyray.method(num_returns=1)
    def marked(self, number: int) -> int:
        return number

    def unmarked(self) -> int:
        return Plain.marked(self, 1)


def main() -> None:
    counter = Counter.options(name="hits").remote(tinyray.put(1))
    assert_type(Counter.remote(1), TypedHandle[Counter])
    assert_type(Counter.remote(tinyray.put(1)), TypedHandle[Counter])
    assert_type(counter.add.remote(1, times=2), ObjectRef[int])
    assert_type(counter.add.options(name="more").remote(counter.add.remote(0)), ObjectRef[int])
    assert_type(counter.name.remote(), ObjectRef[str])
    assert_type(counter.show.remote(), ObjectRef[str])
    assert_type(counter.__ray_ready__.remote(), ObjectRef[bool])
    assert_type(tinyray.get(counter.anything.remote()), Any)
    quotient, rest = counter.split.remote(4)
    found = cast(TypedHandle[Counter], tinyray.get_actor("hits"))
    print(tinyray.get([quotient, rest]), tinyray.get(bump.remote(found)))
    print(sum(tinyray.get(ref) for ref in counter.countdown.remote()), tinyray.get(counter.name.remote()))
    print(list(ActorPool([counter]).map(lambda actor, n: actor.add.remote(n), [1])))
    tinyray.kill(counter)

    plain = tinyray.remote(Plain).remote()
    assert_type(plain, ActorHandle[Plain])
    print(tinyray.get(plain.unmarked.remote()), tinyray.get(plain.marked.remote(2)))


def mistakes(counter: TypedHandle[Counter]) -> None:
    Counter.remote("one")  # rejected
    Counter.remote()  # rejected
    Counter.options(name="hits").remote("one")  # rejected
    counter.ad.remote(1)  # rejected
    counter.add.remote("one")  # rejected
    counter.add.remote(1, time=2)  # rejected
    counter.add.remote(counter.show.remote())  # rejected
    counter.add.options(name="more").remote()  # rejected
    counter.split.remote("four")  # rejected
    counter.add(1)  # rejected
    counter.unmarked.remote()  # rejected
    tinyray.get(counter.add.remote(1)).upper()  # rejected
    bump.remote(Named.remote())  # rejected
    Plain().marked("one")  # rejected


main()
"""


def flagged_by_mypy(folder):
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", folder]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    errors = [line.split(":") for line in report.stdout.splitlines() if ": error:" in line]
    return {(Path(error[0]).name, int(error[1])) for error in errors}, report.stdout + report.stderr


def flagged_by_pyright(folder):
    # With --outputjson it does not look for a newer version of itself.
    command = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable, folder]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert report.stdout, report.stderr
    errors = json.loads(report.stdout)["generalDiagnostics"]
    return {
        (Path(error["file"]).name, error["range"]["start"]["line"] + 1) for error in errors
    }, report.stdout


@pytest.mark.parametrize("check", [flagged_by_mypy, flagged_by_pyright])
def test_a_checker_knows_the_types_of_remote_calls(tmp_path, check):
    marked = set()
    for name, text in {"tasks.py": TASKS, "actors.py": ACTORS}.items():
        (tmp_path / name).write_text(text)
        marked |= {(name, n) for n, line in enumerate(text.splitlines(), 1) if line.endswith("# rejected")}
    flagged, report = check(tmp_path)
    assert flagged == marked, report


def test_the_typed_actors_run(python):
    assert python("-c", ACTORS).succeed().stdout.splitlines() == [
        "[1, 2] 7",
        "28 nobody's counter",
        "[8]",
        "1 2",
    ]


def test_dir_lists_a_handles_methods(session):
    assert {"run", "__ray_ready__"} <= set(dir(Puppet.remote()))


def test_the_package_is_marked_as_typed():
    assert Path(tinyray.__file__).with_name("py.typed").is_file()
