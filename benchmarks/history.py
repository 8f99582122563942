"""What the task history costs: each call rate with the defaults, against the same with TINYRAY_HISTORY=0."""

import argparse
import os
import statistics
from dataclasses import make_dataclass

import tinyray
from benchmarks import calls
from benchmarks.measure import CPUS
from benchmarks.rows import ROWS

RATES = [row for row in ROWS if row.module == "calls" and row.unit == "/s"]
HISTORY_SIZE = 10_000

Point = make_dataclass("Point", ["x", "y"])
Point.__module__ = __name__  # `actor_dataclass` takes its class from `__main__`


def _measure(*, with_history: bool, seconds: float) -> list[float]:
    os.environ["TINYRAY_HISTORY"] = "" if with_history else "0"
    with tinyray.init(address="local", num_cpus=CPUS):
        # A full buffer also pays for dropping its oldest entry.
        tinyray.get([calls.increment.remote(number) for number in range(HISTORY_SIZE)])
        return [statistics.median(getattr(calls, row.name)(seconds)) for row in RATES]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.history", description=__doc__)
    parser.add_argument("--rounds", type=int, default=9, help="each has one session of either kind")
    parser.add_argument("--seconds", type=float, default=0.3, help="for each row in each session")
    options = parser.parse_args()
    if options.rounds < 2 or not options.seconds > 0:
        parser.error("it takes two rounds or more, and more than 0 seconds")
    rates: dict[bool, list[list[float]]] = {True: [], False: []}
    for number in range(options.rounds):
        for with_history in (True, False) if number % 2 else (False, True):
            rates[with_history].append(_measure(with_history=with_history, seconds=options.seconds))
    print(f"Medians of {options.rounds} interleaved rounds. A round's cost is 1 - with / without.\n")
    print(
        "| calls a second | with history | without | cost | its quartiles |\n| --- | --: | --: | --: | --: |"
    )
    for index, row in enumerate(RATES):
        on, off = ([session[index] for session in rates[kind]] for kind in (True, False))
        low, cost, high = statistics.quantiles(
            (1 - a / b for a, b in zip(on, off, strict=True)), method="inclusive"
        )
        medians = f"{statistics.median(on):,.0f} | {statistics.median(off):,.0f}"
        print(f"| {row.title} | {medians} | {cost:.1%} | {low:.0%} to {high:.0%} |")


if __name__ == "__main__":
    main()
