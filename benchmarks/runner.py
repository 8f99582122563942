"""Takes the engines in turn, round after round, so that a change in the machine's load hits them all."""

import contextlib
import multiprocessing
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import import_module
from multiprocessing.connection import wait

from benchmarks import programs
from benchmarks.launch import LIMIT_S, launch
from benchmarks.measure import BenchmarkError
from benchmarks.rows import RUNTIMES, Row

Cell = tuple[Row, str]  # a row and an engine


@dataclass
class Results:
    samples: dict[Cell, list[float]] = field(default_factory=lambda: defaultdict(list))
    failures: dict[Cell, str] = field(default_factory=dict)

    @contextlib.contextmanager
    def blaming(self, engine: str, row: Row) -> Iterator[None]:
        try:
            yield
        except BenchmarkError as error:
            self.fail(engine, row, error)

    def add(self, engine: str, row: Row, samples: list[float]) -> None:
        self.samples[row, engine] += samples
        print(f"  {row.name}: {statistics.median(samples):,.2f} {row.unit}", file=sys.stderr)

    def fail(self, engine: str, row: Row, error: BenchmarkError) -> None:
        self.failures[row, engine] = str(error)
        print(f"{row.name} failed on {engine}: {error}", file=sys.stderr)


def _drive(engine: str, rows: list[Row], seconds: float, results: Results) -> list[Row]:
    """Measures rows in one driver. Returns those left over when a failure ends it."""
    ours, theirs = multiprocessing.Pipe()
    fd = theirs.fileno()
    with ours, theirs, launch(engine, "-m", "benchmarks.driver", engine, str(fd), pass_fds=(fd,)) as driver:
        for done, row in enumerate(rows, 1):
            ours.send((row, seconds))
            if ours not in (ready := wait([ours, driver.pidfd], LIMIT_S)):
                cause = "the driver exited" if ready else f"no result within {LIMIT_S} s"
                results.fail(engine, row, driver.error(cause))
                return rows[done:]
            results.add(engine, row, ours.recv())
        ours.send(None)
        with results.blaming(engine, rows[-1]):
            driver.finish()
    return []


def _take_turn(engine: str, rows: list[Row], seconds: float, results: Results) -> None:
    in_driver = [row for row in rows if not row.is_program]
    while in_driver:
        in_driver = _drive(engine, in_driver, seconds, results)
    for row in rows:
        if row.is_program:
            with results.blaming(engine, row):
                results.add(engine, row, getattr(import_module(f"benchmarks.{row.module}"), row.name)(engine))


def run(rows: list[Row], engines: list[str], rounds: int, seconds: float) -> Results:
    results = Results()
    for engine in engines:
        if engine in RUNTIMES:
            # Writes the bytecode. A failure here shows again, and is reported, in the rows.
            with contextlib.suppress(BenchmarkError):
                programs.cold(engine)
    for number in range(1, rounds + 1):
        for engine in engines if number % 2 else reversed(engines):
            due = [
                row
                for row in rows
                if row.applies_to(engine)
                and (row, engine) not in results.failures
                and (number % 2 or not row.slow)
            ]
            if due:
                print(f"round {number} of {rounds}: {engine}", file=sys.stderr)
                _take_turn(engine, due, seconds, results)
    return results
