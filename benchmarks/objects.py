"""Workloads of `put` and `get`."""

import time
from typing import Any

import tinyray
from benchmarks.calls import running
from benchmarks.measure import STORE_BYTES, check, rate

SMALL = {"id": 7, "name": "small"}
ARRAY_BYTES = 100_000_000
MIN_ARRAY_PUTS = 15


@tinyray.remote
class Neighbour:
    def read(self, refs: list[Any]) -> list[Any]:
        return list(tinyray.get(refs))

    def write(self, count: int) -> list[Any]:
        return [tinyray.put(SMALL) for _ in range(count)]


def put_small(seconds: float, count: int = 500) -> list[float]:
    def step() -> None:
        refs = [tinyray.put(SMALL) for _ in range(count)]
        check(tinyray.get(neighbour.read.remote(refs)), [SMALL] * count)

    with running(Neighbour) as neighbour:
        return rate(step, seconds, count)


def get_small(seconds: float, count: int = 500) -> list[float]:
    def step() -> None:
        refs = tinyray.get(neighbour.write.remote(count))
        check([tinyray.get(ref) for ref in refs], [SMALL] * count)

    with running(Neighbour) as neighbour:
        return rate(step, seconds, count)


def put_array(seconds: float) -> list[float]:
    import numpy

    array = numpy.arange(ARRAY_BYTES // 8, dtype=numpy.int64)
    # The first use of each page is a page fault, and frees lag behind, so touch most of the store first.
    held = [tinyray.put(array) for _ in range(STORE_BYTES // ARRAY_BYTES - 2)]
    check(numpy.array_equal(tinyray.get(held[-1]), array), True)
    del held

    samples: list[float] = []
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or len(samples) < MIN_ARRAY_PUTS:
        array[-1] += 1
        start = time.perf_counter()
        ref = tinyray.put(array)
        samples.append(ARRAY_BYTES / 1e9 / (time.perf_counter() - start))
        check(tinyray.get(ref)[-1], array[-1])
        del ref
    return samples
