"""Workloads of tasks and actor calls."""

import dataclasses
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import tinyray
from benchmarks.measure import BATCH, check, latency_us, rate


@tinyray.remote
def increment(number: int) -> int:
    return number + 1


@tinyray.remote
def fan_out(width: int) -> int:
    return sum(tinyray.get([increment.remote(number) for number in range(width)]))


@tinyray.remote
class Adder:
    def increment(self, number: int) -> int:
        return number + 1

    def move(self, point: Any) -> Any:
        return dataclasses.replace(point, x=point.x + 1)


@tinyray.remote
class AsyncAdder:
    async def increment(self, number: int) -> int:
        return number + 1


@contextmanager
def running(actor_class: Any) -> Iterator[Any]:
    handle = actor_class.remote()
    try:
        yield handle
    finally:
        tinyray.kill(handle)


def _one_call(target: Any) -> Callable[[], None]:
    return lambda: check(tinyray.get(target.remote(1)), 2)


def _many_calls(target: Any) -> Callable[[], None]:
    expected = list(range(1, BATCH + 1))
    return lambda: check(tinyray.get([target.remote(number) for number in range(BATCH)]), expected)


def task(seconds: float) -> list[float]:
    return rate(_one_call(increment), seconds)


def task_p50(seconds: float) -> list[float]:
    return latency_us(_one_call(increment), seconds, 50)


def task_p99(seconds: float) -> list[float]:
    return latency_us(_one_call(increment), seconds, 99)


def task_batch(seconds: float) -> list[float]:
    return rate(_many_calls(increment), seconds, BATCH)


def chain(seconds: float, length: int = 100) -> list[float]:
    def step() -> None:
        ref: Any = 0
        for _ in range(length):
            ref = increment.remote(ref)
        check(tinyray.get(ref), length)

    return rate(step, seconds, length)


def wait(seconds: float, count: int = 500) -> list[float]:
    def step() -> None:
        pending, total = [increment.remote(number) for number in range(count)], 0
        while pending:
            (ready,), pending = tinyray.wait(pending)
            total += tinyray.get(ready)
        check(total, count * (count + 1) // 2)

    return rate(step, seconds, count)


def nested(seconds: float, parents: int = 4, width: int = 50) -> list[float]:
    def step() -> None:
        sums = tinyray.get([fan_out.remote(width) for _ in range(parents)])
        check(sums, [width * (width + 1) // 2] * parents)

    return rate(step, seconds, parents * (width + 1))


def actor(seconds: float) -> list[float]:
    with running(Adder) as adder:
        return rate(_one_call(adder.increment), seconds)


def actor_p50(seconds: float) -> list[float]:
    with running(Adder) as adder:
        return latency_us(_one_call(adder.increment), seconds, 50)


def actor_p99(seconds: float) -> list[float]:
    with running(Adder) as adder:
        return latency_us(_one_call(adder.increment), seconds, 99)


def actor_batch(seconds: float) -> list[float]:
    with running(Adder) as adder:
        return rate(_many_calls(adder.increment), seconds, BATCH)


def async_actor(seconds: float) -> list[float]:
    with running(AsyncAdder) as adder:
        return rate(_one_call(adder.increment), seconds)


def async_actor_batch(seconds: float) -> list[float]:
    with running(AsyncAdder) as adder:
        return rate(_many_calls(adder.increment), seconds, BATCH)


def actor_dataclass(seconds: float) -> list[float]:
    point_class = sys.modules["__main__"].Point
    sent, expected = point_class(1, 2), point_class(2, 2)
    with running(Adder) as adder:
        return rate(lambda: check(tinyray.get(adder.move.remote(sent)), expected), seconds)
