"""Timing loops and checks. A workload takes a budget in seconds and returns its samples."""

import reprlib
import statistics
import time
from collections.abc import Callable

CPUS = 2
STORE_BYTES = 1_000_000_000  # small enough to warm up
BATCH = 1000
SLICES = 3
MIN_LATENCY_CALLS = 500
EXIT_LIMIT_S = 10  # a process that outlives this is recorded as infinity


class BenchmarkError(Exception):
    """An engine gave a wrong result, died or ran out of time."""


def check(actual: object, expected: object) -> None:
    if actual != expected:
        raise BenchmarkError(f"expected {reprlib.repr(expected)}, got {reprlib.repr(actual)}")


def wait_until(condition: Callable[[], object], what: str, limit_s: float = 60) -> None:
    deadline = time.monotonic() + limit_s
    while not condition():
        if time.monotonic() > deadline:
            raise BenchmarkError(f"waited {limit_s} s for {what}")
        time.sleep(0.002)


def _steps_per_second(step: Callable[[], object], seconds: float) -> float:
    start, steps = time.perf_counter(), 0
    while True:
        step()
        steps += 1
        if (elapsed := time.perf_counter() - start) >= seconds:
            return steps / elapsed


def _warm_up(step: Callable[[], object], seconds: float) -> None:
    step()  # may start workers, and so use up the whole warm-up by itself
    _steps_per_second(step, seconds / SLICES)


def rate(step: Callable[[], object], seconds: float, per_step: float = 1) -> list[float]:
    """Operations a second, where one `step` does `per_step` of them."""
    _warm_up(step, seconds)
    return [per_step * _steps_per_second(step, seconds / SLICES) for _ in range(SLICES)]


def duration_ms(step: Callable[[], object], seconds: float) -> list[float]:
    """The time of each `step` after the first, which starts workers and touches the store's pages."""
    step()
    times: list[float] = []
    while sum(times) < 1000 * seconds:
        start = time.perf_counter()
        step()
        times.append(1000 * (time.perf_counter() - start))
    return times


def latency_us(step: Callable[[], object], seconds: float, percentile: int) -> list[float]:
    _warm_up(step, seconds)
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < MIN_LATENCY_CALLS:
        step()
        times.append(time.perf_counter() - start)
    return [1e6 * statistics.quantiles(times, n=100)[percentile - 1]]
