"""Mixed work under chaos, with every result checked. Memory, descriptors and processes must stay flat.

python -m benchmarks.soak [MINUTES]
"""

import asyncio
import contextlib
import os
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import psutil

import tinyray
from benchmarks.scale import check
from tinyray.cluster_utils import Cluster
from tinyray.exceptions import ActorDiedError, TaskCancelledError, WorkerCrashedError

PATIENCE_SECONDS = 120
SAMPLE_SECONDS = 10
LARGE = 300_000

# How far the last quarter's median may lie above the second's. The first fills the bounded histories.
ALLOWED_GROWTH = {"MB": 0.15, "descriptors": 0.25, "processes": 0.25}


def get(refs: Any) -> Any:
    return tinyray.get(refs, timeout=PATIENCE_SECONDS)


def fails_with(kind: type[Exception], ref: Any) -> None:
    with contextlib.suppress(kind):
        raise AssertionError(f"wanted {kind.__name__}, got {get(ref)!r}")


@tinyray.remote
def double(number: int) -> int:
    return 2 * number


@tinyray.remote
def call(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


@tinyray.remote
def count(limit: int) -> Iterator[bytes]:
    yield from (bytes([number]) * LARGE for number in range(limit))


@tinyray.remote
class Keeper:
    def __init__(self) -> None:
        self.items: list[Any] = []

    async def keep(self, item: Any) -> int:
        await asyncio.sleep(0)
        self.items.append(item)
        return len(self.items)

    async def first(self) -> Any:
        return await self.items[0][0]


def burst(n: int) -> None:
    check(get([double.remote(i) for i in range(10 * n)]), list(range(0, 20 * n, 2)))


def nested(n: int) -> None:
    check(get(call.remote(lambda: sum(get([double.remote(i) for i in range(n)])))), n * (n - 1))


def large_across_nodes(n: int) -> None:
    far = call.options(resources={"far": 0.1}).remote(
        lambda data: data[::-1], tinyray.put(bytes([n]) * LARGE)
    )
    check(get(get(call.remote(lambda refs: [refs[0]], [far]))[0]), bytes([n]) * LARGE)


def borrowed_by_actor(n: int) -> None:
    keeper = Keeper.remote()
    check(get(keeper.keep.remote([tinyray.put(bytes([n]) * LARGE)])), 1)
    check(get(call.remote(lambda actor: get(actor.first.remote())[-1], keeper)), n)


def killed(n: int) -> None:
    keeper = Keeper.remote()
    if n % 3:
        get(keeper.keep.remote(n))
    tinyray.kill(keeper, force=bool(n % 2))
    fails_with(ActorDiedError, keeper.keep.remote(n))


def cancelled(n: int) -> None:
    ref = call.remote(time.sleep, 3600)
    tinyray.wait([ref], timeout=n / 2000)
    tinyray.cancel(ref, force=bool(n % 2))
    fails_with(TaskCancelledError, ref)


def crashed(n: int) -> None:
    fails_with(WorkerCrashedError, call.options(max_retries=n % 2).remote(os._exit, 1))


def streamed(n: int) -> None:
    check([get(ref)[-1] for ref in count.remote(n % 5)], list(range(n % 5)))


def aborted(n: int) -> None:
    with contextlib.suppress(ZeroDivisionError):
        with tinyray.nursery(timeout=PATIENCE_SECONDS):
            call.remote(time.sleep, 3600)
            Keeper.remote().keep.remote(n)
            call.remote(divmod, n, 0)
        raise AssertionError("the nursery hid a failure")


WORK = [burst, nested, large_across_nodes, borrowed_by_actor, killed, cancelled, crashed, streamed, aborted]


def sample() -> dict[str, float]:
    me = psutil.Process()
    return {
        "MB": me.memory_full_info().uss / 1e6,
        "descriptors": me.num_fds(),
        "processes": len(me.children(recursive=True)),
    }


def main(minutes: float = 20) -> int:
    samples = []
    rounds = 0
    with Cluster() as cluster:
        cluster.add_node(num_cpus=2, object_store_memory=20 * LARGE)
        cluster.add_node(num_cpus=1, object_store_memory=20 * LARGE, resources={"far": 1})
        cluster.connect()
        cluster.faults.chaos()
        started = time.monotonic()
        while (elapsed := time.monotonic() - started) < 60 * minutes:
            random.choice(WORK)(random.randrange(1, 100))
            rounds += 1
            if elapsed > SAMPLE_SECONDS * len(samples):
                samples.append(sample())
                print(f"{elapsed:5.0f} s, {rounds} rounds: {samples[-1]}", flush=True)
    quarter = max(1, len(samples) // 4)
    is_flat = True
    for name, allowed in ALLOWED_GROWTH.items():
        early, late = (
            statistics.median(one[name] for one in part)
            for part in (samples[quarter : 2 * quarter], samples[-quarter:])
        )
        print(f"{name}: {early:.0f} in the second quarter, {late:.0f} in the last")
        is_flat = is_flat and late <= early * (1 + allowed)
    return not is_flat


if __name__ == "__main__":
    sys.exit(main(*map(float, sys.argv[1:])))
