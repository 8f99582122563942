"""How many schedules `testing.explore` runs in a second, for two actors and ten calls.

python -m benchmarks.explore [--runs 1000]
"""

import argparse
import statistics
import sys
import time

import tinyray
from tinyray.testing import explore

GOAL = 200  # runs a second
ROUNDS = 5


@tinyray.remote
class Counter:
    def __init__(self):
        self.count = 0

    def add(self):
        self.count += 1
        return self.count


def scenario():
    counters = [Counter.remote(), Counter.remote()]
    counts = tinyray.get([counter.add.remote() for counter in counters for _ in range(5)])
    assert counts == [1, 2, 3, 4, 5] * 2


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=1000, help=f"in each of {ROUNDS} rounds")
    runs = parser.parse_args().runs
    rates, cpu_began = [], time.process_time()
    for seed in range(ROUNDS):
        began = time.perf_counter()
        explore(scenario, runs=runs, seed=seed)
        rates.append(runs / (time.perf_counter() - began))
    rate, cpu_ms = statistics.median(rates), (time.process_time() - cpu_began) / (runs * ROUNDS) * 1000
    print(
        f"{rate:.0f} runs a second (from {min(rates):.0f} to {max(rates):.0f}), {cpu_ms:.2f} ms of CPU each"
    )
    if rate < GOAL:
        sys.exit(f"that is below the goal of {GOAL}")


if __name__ == "__main__":
    main()
