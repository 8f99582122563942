"""The actor rows on xoscar, whose callers are coroutines."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import xoscar

from benchmarks.measure import BATCH, check, rate

CALLS_IN_TURN = 100  # in one run of the event loop, so that entering the loop is not what is measured


class Adder(xoscar.Actor):
    def increment(self, number: int) -> int:
        return number + 1


class Peer(NamedTuple):
    loop: asyncio.Runner
    adder: Any


@contextmanager
def start(engine: str) -> Iterator[Peer]:
    with asyncio.Runner() as loop:
        pool = loop.run(xoscar.create_actor_pool("127.0.0.1", n_process=1))
        try:
            in_another_process = xoscar.allocate_strategy.ProcessIndex(1)
            creation = xoscar.create_actor(
                Adder, address=pool.external_address, allocate_strategy=in_another_process
            )
            yield Peer(loop, loop.run(creation))
        finally:
            loop.run(pool.stop())


def actor(peer: Peer, seconds: float) -> list[float]:
    async def step() -> None:
        for _ in range(CALLS_IN_TURN):
            check(await peer.adder.increment(1), 2)

    return rate(lambda: peer.loop.run(step()), seconds, CALLS_IN_TURN)


def actor_batch(peer: Peer, seconds: float) -> list[float]:
    async def step() -> None:
        check(await asyncio.gather(*map(peer.adder.increment, range(BATCH))), list(range(1, BATCH + 1)))

    return rate(lambda: peer.loop.run(step()), seconds, BATCH)
