"""What the task history costs: each call rate while it is recorded, against the same while it is not.

One session takes short turns with and without. Two sessions differ by more than the history costs.
"""

import argparse
import statistics
from dataclasses import dataclass

import tinyray
from benchmarks import calls
from benchmarks.measure import CPUS
from benchmarks.rows import ROWS, Row
from tinyray._api import worker

RATES = [row for row in ROWS if row.module == "calls" and row.unit == "/s"]


@dataclass
class Point:
    """As in `benchmarks.driver`: one row needs a class whose module is `__main__`."""

    x: int
    y: int


def compare(rows: list[Row], pairs: int, seconds: float) -> dict[Row, list[tuple[float, float]]]:
    """Rates with and without."""
    rates: dict[Row, list[tuple[float, float]]] = {row: [] for row in rows}
    with tinyray.init("local", num_cpus=CPUS):
        history = worker.require().tasks.history
        recording = history.add_run
        if recording is None:
            raise SystemExit("the history is off: unset TINYRAY_HISTORY")
        for row in sorted(rows, key=lambda row: row.name != "task_batch"):  # which fills the buffer
            for turn in range(pairs):
                pair = {}
                for recorder in (recording, None)[:: (-1) ** turn]:
                    history.add_run = recorder
                    pair[recorder] = statistics.median(getattr(calls, row.name)(seconds))
                rates[row].append((pair[recording], pair[None]))
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.history", description=__doc__)
    parser.add_argument("--pairs", type=int, default=60, help="of turns, for each row")
    parser.add_argument("--seconds", type=float, default=0.03, help="for each turn")
    options = parser.parse_args()
    if options.pairs < 2 or not options.seconds > 0:
        parser.error("--pairs must be above 1, and --seconds above 0")
    print(f"Medians of {options.pairs} pairs of turns. A pair's cost is 1 - with / without.\n")
    print("| calls a second | with history | without | cost | its quartiles |")
    print("| --- | --: | --: | --: | --: |")
    for row, rates in compare(RATES, options.pairs, options.seconds).items():
        low, cost, high = statistics.quantiles((1 - on / off for on, off in rates), method="inclusive")
        medians = " | ".join(f"{statistics.median(side):,.0f}" for side in zip(*rates, strict=True))
        print(f"| {row.title} | {medians} | {cost:.1%} | {low:.0%} to {high:.0%} |")


if __name__ == "__main__":
    main()
