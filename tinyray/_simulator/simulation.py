"""One run: a story is played, then the faults stop, and the cluster must settle."""

from __future__ import annotations

import functools
import logging
from collections.abc import Awaitable, Callable
from random import Random

import trio

from tinyray._simulator import faults
from tinyray._simulator.determinism import run_repeatably
from tinyray._simulator.head import SETTINGS
from tinyray._simulator.history import History
from tinyray._simulator.rules import SETTLES
from tinyray._simulator.settling import settle
from tinyray._simulator.workload import Style, random_steps
from tinyray._simulator.world import World
from tinyray._wire.loop import open_loop

Story = Callable[[World], Awaitable[None]]

_LONGEST_SECONDS = 300
_LATENCIES = ((0.0,), (0.0,), (0.0, 0.0, 0.0, 0.002), (0.001,))
_SMALL_STORE_BYTES = 256 << 10
_JOINING_SECONDS = 0.005
_SECONDS_UNTIL_HEALING = (0.02, 0.02, 0.1, 0.1, 0.1, 0.3, 0.3, SETTINGS.node_timeout + 1)
_EXTRA_PAUSES = 6  # so that busy programs go on for a while on the unreliable network


def simulate(seed: int, *, nodes: int | None = None, traced: bool = False) -> History:
    return play(functools.partial(_random_story, size=nodes), seed, traced=traced)


def play(story: Story, seed: int, *, traced: bool = False) -> History:
    history = History(traced=traced)

    async def main() -> None:
        with history.scope:
            async with open_loop() as loop:
                world = World(loop, history, Random(seed))
                world.timeline.after(_LONGEST_SECONDS, lambda: history.fail(SETTLES, "the run never ends"))
                await story(world)
                await settle(world)
                history.note("all is well")
                history.scope.cancel()

    logger = logging.getLogger("tinyray")
    propagated, logger.propagate = logger.propagate, False
    logger.addHandler(history)
    try:
        run_repeatably(seed, main)
    finally:
        logger.removeHandler(history)
        logger.propagate = propagated
    return history


async def _random_story(world: World, size: int | None) -> None:
    random = world.random
    world.network.latencies = random.choice(_LATENCIES)
    await world.start_head(durable=random.random() < 0.25)
    if random.random() < 0.25:
        world.store_bytes, world.can_spill = _SMALL_STORE_BYTES, random.random() < 0.6
    count = size or random.choice((1, 2, 2, 3))
    await world.add_nodes(
        *({"CPU": random.randint(1, 2), "slot": random.randint(0, 1)} for _ in range(count))
    )
    if random.random() < 0.7:
        tamper = faults.unreliable(random)
        world.is_faultless = False
        world.timeline.after(
            random.choice((0, _JOINING_SECONDS)), lambda: setattr(world.network, "tamper", tamper)
        )
    jobs = random.choice((1, 1, 2))
    for _ in range(jobs):
        steps = random.randint(6, 14) // jobs * (1 + count // 100)
        world.start_job(
            world.nodes[0], functools.partial(random_steps, style=Style.pick(random), steps=steps)
        )
    await trio.sleep(_JOINING_SECONDS)
    for _ in range(random.randint(0, 3)):
        await faults.inject(world)
    await trio.sleep(random.choice(_SECONDS_UNTIL_HEALING))
    for _ in range(_EXTRA_PAUSES):
        if any(driver.is_busy and driver.process.is_alive for driver in world.drivers):
            await trio.sleep(0.1)
