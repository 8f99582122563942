"""One run: a story is played, then the faults stop, and the cluster must settle."""

from __future__ import annotations

import functools
import logging
from collections.abc import Awaitable, Callable
from random import Random

import trio

from tinyray._simulator import faults
from tinyray._simulator.determinism import run_repeatably
from tinyray._simulator.history import History
from tinyray._simulator.settling import settle
from tinyray._simulator.workload import Style, improvise
from tinyray._simulator.world import World
from tinyray._wire.loop import open_loop

Story = Callable[[World], Awaitable[None]]

_LATENCIES = ((0.0,), (0.0,), (0.0, 0.0, 0.0, 0.002), (0.001,))
_FAULT_GAPS = (0.011, 0.02, 0.04, 0.1, 0.2)
_LAST_LOOKS = 6  # for the programs to get on while messages still go astray


def simulate(seed: int, *, nodes: int | None = None, traced: bool = False) -> History:
    return play(functools.partial(_random_story, size=nodes), seed, traced=traced)


def play(story: Story, seed: int, *, traced: bool = False) -> History:
    history = History(traced=traced)

    async def main() -> None:
        with history.scope:
            async with open_loop() as loop:
                world = World(loop, history, Random(seed))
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
    count = size or random.choice((1, 2, 2, 3))
    await world.add_nodes(
        *({"CPU": random.randint(1, 2), "slot": random.randint(0, 1)} for _ in range(count))
    )
    if random.random() < 0.7:
        tamper = faults.unreliable(random)
        world.is_faultless = False
        # Mostly the drivers get in first.
        world.timeline.after(random.choice((0, 0.01, 0.01)), lambda: setattr(world.network, "tamper", tamper))
    jobs = random.choice((1, 1, 2))
    for _ in range(jobs):
        steps = random.randint(6, 14) // jobs * (1 + count // 20)
        world.start_job(world.nodes[0], functools.partial(improvise, style=Style.pick(random), steps=steps))
    odds = faults.FAULTS_WITH_STORAGE if world.head.storage else faults.FAULTS
    for fault in random.choices(list(odds), list(odds.values()), k=random.randint(0, 3)):
        await trio.sleep(random.choice(_FAULT_GAPS))
        world.is_faultless = False
        fault(world)
    await trio.sleep(random.choice(faults.AFTERMATH_SECONDS))
    for _ in range(_LAST_LOOKS):
        if any(driver.is_busy and driver.process.is_alive for driver in world.drivers):
            await trio.sleep(0.1)
