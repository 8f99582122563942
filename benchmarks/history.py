"""What the task history costs: each call rate with the defaults, against the same with TINYRAY_HISTORY=0."""

import argparse
import contextlib
import multiprocessing
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.launch import LIMIT_S
from benchmarks.measure import BenchmarkError
from benchmarks.rows import ROWS, Row

RATES = [row for row in ROWS if row.module == "calls" and row.unit == "/s"]
PAIRS = 4  # for each row in each round


@contextlib.contextmanager
def _driver(history: str) -> Iterator[Callable[[Row, float], float]]:
    ours, theirs = multiprocessing.Pipe()

    def measure(row: Row, seconds: float) -> float:
        ours.send((row, seconds))
        if not ours.poll(LIMIT_S):
            raise BenchmarkError(f"{row.name} gave no result within {LIMIT_S} s")
        return float(statistics.median(ours.recv()))

    with ours, theirs:
        process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.driver", "tinyray", str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            env={**os.environ, "TINYRAY_HISTORY": history},
            cwd=Path(__file__).resolve().parent.parent,
        )
        theirs.close()
        try:
            yield measure
            ours.send(None)
            process.wait(LIMIT_S)
        finally:
            process.kill()
            process.wait()


def compare(rows: list[Row], rounds: int, seconds: float) -> dict[Row, list[tuple[float, float]]]:
    """Rates with and without. The two drivers take short turns, so that a change in load hits both."""
    pairs: dict[Row, list[tuple[float, float]]] = {row: [] for row in rows}
    for _ in range(rounds):
        with _driver("") as on, _driver("0") as off:
            for row in sorted(rows, key=lambda row: row.name != "task_batch"):  # which fills the buffer
                for turn in range(PAIRS):
                    rates = {measure: measure(row, seconds) for measure in (on, off)[:: (-1) ** turn]}
                    pairs[row].append((rates[on], rates[off]))
    return pairs


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.history", description=__doc__)
    parser.add_argument("--rounds", type=int, default=6, help="each has fresh processes")
    parser.add_argument("--seconds", type=float, default=0.1, help="for each turn")
    options = parser.parse_args()
    if options.rounds < 1 or not options.seconds > 0:
        parser.error("--rounds and --seconds must be above 0")
    pairs = compare(RATES, options.rounds, options.seconds)
    print(f"Medians of {options.rounds * PAIRS} pairs of turns. A pair's cost is 1 - with / without.\n")
    print("| calls a second | with history | without | cost | its quartiles |")
    print("| --- | --: | --: | --: | --: |")
    for row, rates in pairs.items():
        low, cost, high = statistics.quantiles((1 - on / off for on, off in rates), method="inclusive")
        medians = " | ".join(f"{statistics.median(side):,.0f}" for side in zip(*rates, strict=True))
        print(f"| {row.title} | {medians} | {cost:.1%} | {low:.0%} to {high:.0%} |")


if __name__ == "__main__":
    main()
