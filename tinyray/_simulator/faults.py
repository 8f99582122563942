"""What goes wrong in a simulated cluster.

A fault happens just as some frame is being sent, most often to its sender or its receiver. At a moment
picked by the clock, nearly every exchange would be over or not yet begun.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from random import Random

import trio

from tinyray._simulator.cluster import Node
from tinyray._simulator.head import SETTINGS
from tinyray._simulator.machine import Process
from tinyray._simulator.network import Socket, Tamper
from tinyray._simulator.world import World
from tinyray._wire.codec import Frame

Fault = Callable[[World, Socket], None]

_ODDS = (0, 0, 0, 0.05, 0.5)
_DELAYS = (0.003, 0.03, 0.3)
_FRAME_WAIT_SECONDS = 0.4


def unreliable(random: Random) -> Tamper:
    """Loses, delays and repeats control messages. Others overtake one that is delayed.

    Each kind of message has odds of its own, so that a few fare very badly while the rest get work done.
    """
    odds = defaultdict[str, list[float]](lambda: random.choices(_ODDS, k=3))

    def tamper(frame: Frame) -> Sequence[float]:
        loss, delay, duplication = odds[frame[2]]
        if random.random() < loss:
            return ()
        first = random.choice(_DELAYS) if random.random() < delay else 0
        return (first, random.choice(_DELAYS)) if random.random() < duplication else (first,)

    return tamper


async def inject(world: World) -> None:
    random, network = world.random, world.network
    odds = _FAULTS | _HEAD_FAULTS if world.head.storage else _FAULTS
    fault = random.choices(list(odds), list(odds.values()))[0]
    only_calls = random.random() < 0.4
    frames_to_skip = random.randrange(12 if only_calls else 50)
    injected = trio.Event()

    def on_send(socket: Socket, frame: Frame) -> None:
        nonlocal frames_to_skip
        if socket.carries_calls or not only_calls:
            frames_to_skip -= 1
        if frames_to_skip < 0:
            network.on_send = None
            world.is_faultless = False
            fault(world, socket)
            injected.set()

    network.on_send = on_send
    with trio.move_on_after(_FRAME_WAIT_SECONDS):
        await injected.wait()
    frames_to_skip = -1  # the cluster has gone quiet, so a heartbeat will do
    with trio.move_on_after(SETTINGS.heartbeat_interval):
        await injected.wait()
    network.on_send = None


def crash_worker(world: World, socket: Socket) -> None:
    if worker := _some_worker(world, socket):
        worker.crash()


def hang_worker(world: World, socket: Socket) -> None:
    if worker := _some_worker(world, socket):
        worker.freeze()


def break_connection(world: World, socket: Socket) -> None:
    world.history.note("the connection between", socket.process, "and", socket.far.process, "breaks")
    if socket.carries_calls:
        world.checkers.broken_links.update(dict.fromkeys((socket.process, socket.far.process)))
    socket.close()
    socket.far.close()


def partition(world: World, socket: Socket) -> None:
    _some_node(world, socket).cut_off()


def lose_node(world: World, socket: Socket) -> None:
    _some_node(world, socket).lose(silently=world.random.random() < 0.5)


def crash_raylet(world: World, socket: Socket) -> None:
    _some_node(world, socket).crash()


def remove_node(world: World, socket: Socket) -> None:
    _some_node(world, socket).remove(graceful=world.random.random() < 0.5)


def end_job(world: World, socket: Socket) -> None:
    world.random.choice(world.drivers).must_leave.set()


def crash_driver(world: World, socket: Socket) -> None:
    world.random.choice(world.drivers).process.crash()


def crash_head(world: World, socket: Socket) -> None:
    world.head.process.crash()


def cut_storage(world: World, socket: Socket) -> None:
    assert world.head.storage is not None
    world.history.note("storage is unreachable")
    world.head.storage.is_reachable = False


def _some_worker(world: World, socket: Socket) -> Process | None:
    involved = [process for process in (socket.process, socket.far.process) if process in world.workers]
    workers = involved or [process for process in world.workers if process.is_alive]
    return world.random.choice(workers) if workers else None


def _some_node(world: World, socket: Socket) -> Node:
    """Seldom the first, which has the drivers."""
    nodes = world.nodes if world.random.random() < 0.3 else world.nodes[1:] or world.nodes
    involved = [node for node in nodes if node.host in (socket.process.host, socket.far.process.host)]
    return world.random.choice(involved or nodes)


_FAULTS: dict[Fault, int] = {
    crash_worker: 8,
    hang_worker: 4,
    break_connection: 6,
    partition: 3,
    lose_node: 1,
    crash_raylet: 1,
    remove_node: 2,
    end_job: 3,
    crash_driver: 2,
}
_HEAD_FAULTS: dict[Fault, int] = {crash_head: 24, cut_storage: 12}
