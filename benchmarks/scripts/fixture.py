"""Runs pytest on itself, and prints how long each test took: set-up, one task and teardown."""

import sys
from collections import Counter

import pytest

import tinyray

TESTS = 30


@tinyray.remote
def one() -> int:
    return 1


@pytest.mark.parametrize("number", range(1 + TESTS))
def test_one_task(tinyray_cluster: object, number: int) -> None:
    assert tinyray.get(one.remote()) == 1


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.seconds[report.nodeid] += report.duration  # type: ignore[assignment]


if __name__ == "__main__":
    stopwatch = Stopwatch()
    options = ["-q", "-c", "/dev/null", "--rootdir=.", "-p", "no:cacheprovider", "-p", "pytest_tinyray"]
    options.append("--import-mode=append")  # or this checkout would hide a baseline from the workers
    code = pytest.main([*options, __file__], plugins=[stopwatch])
    _first, *rest = stopwatch.seconds.values()  # the first starts the spawner, once for the run
    print("seconds:", *rest)
    sys.exit(code)
