"""Workloads of real work: libraries, data, recursion and placement. A sample is the time of the whole."""

from typing import Any

import numpy as np

import tinyray
from benchmarks.calls import Adder, running
from benchmarks.measure import check, duration_ms


@tinyray.remote
def solve_systems(seed: int, side: int = 300, count: int = 5) -> int:
    """Returns how many of its solutions were right."""
    random, right = np.random.default_rng(seed), 0
    for _ in range(count):
        matrix, wanted = random.random((side, side)) + side * np.eye(side), random.random((side, side))
        right += np.allclose(np.linalg.solve(matrix, matrix @ wanted), wanted)
    return right


@tinyray.remote
def item(array: Any, index: int) -> int:
    return int(array[index])


@tinyray.remote
def filled(length: int, value: int) -> Any:
    return np.full(length, value)


@tinyray.remote
def split(source: int, parts: int, length: int) -> list[Any]:
    return [np.full(length, source * parts + part) for part in range(parts)]


@tinyray.remote
def merge(*parts: Any) -> int:
    return int(np.concatenate(parts).sum())


@tinyray.remote
def fibonacci(n: int) -> int:
    return n if n < 2 else sum(tinyray.get([fibonacci.remote(n - 1), fibonacci.remote(n - 2)]))


@tinyray.remote
def call_actor(adder: Any, number: int) -> int:
    return int(tinyray.get(adder.increment.remote(number)))


def matrices(seconds: float, count: int = 16) -> list[float]:
    def step() -> None:
        check(tinyray.get([solve_systems.remote(seed) for seed in range(count)]), [5] * count)

    return duration_ms(step, seconds)


def _read_by_tasks(array: Any, count: int, seconds: float) -> list[float]:
    def step() -> None:
        check(tinyray.get([item.remote(array, index) for index in range(count)]), list(range(count)))

    return duration_ms(step, seconds)


def stored_array(seconds: float) -> list[float]:
    return _read_by_tasks(tinyray.put(np.arange(1_000_000)), 3000, seconds)


def argument_50kb(seconds: float) -> list[float]:
    return _read_by_tasks(np.arange(6250), 2000, seconds)


def argument_1mb(seconds: float) -> list[float]:
    return _read_by_tasks(np.arange(125_000), 400, seconds)


def result_1mb(seconds: float, count: int = 400) -> list[float]:
    def step() -> None:
        arrays = tinyray.get([filled.remote(125_000, number) for number in range(count)])
        check([array[-1] for array in arrays], list(range(count)))

    return duration_ms(step, seconds)


def shuffle(seconds: float, parts: int = 32, length: int = 30_000) -> list[float]:
    expected = [length * sum(range(part, parts * parts, parts)) for part in range(parts)]

    def step() -> None:
        rows = [split.options(num_returns=parts).remote(source, parts, length) for source in range(parts)]
        check(tinyray.get([merge.remote(*column) for column in zip(*rows, strict=True)]), expected)

    return duration_ms(step, seconds)


def passed_handle(seconds: float, count: int = 500) -> list[float]:
    def step() -> None:
        refs = [call_actor.remote(adder, number) for number in range(count)]
        check(tinyray.get(refs), list(range(1, count + 1)))

    with running(Adder) as adder:
        return duration_ms(step, seconds)


def placement_groups(seconds: float, count: int = 200) -> list[float]:
    def step() -> None:
        groups = [tinyray.util.placement_group([{"CPU": 0.001}]) for _ in range(count)]
        check([group.wait(30) for group in groups], [True] * count)
        for group in groups:
            tinyray.util.remove_placement_group(group)

    return duration_ms(step, seconds)


def recursion(seconds: float) -> list[float]:
    return duration_ms(lambda: check(tinyray.get(fibonacci.remote(7)), 13), seconds)
