"""What goes wrong in a simulated cluster."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from random import Random

from tinyray._simulator.head import SETTINGS
from tinyray._simulator.network import Socket, Tamper
from tinyray._simulator.world import World
from tinyray._wire.codec import Frame

_ODDS = (0, 0, 0, 0.05, 0.5)
_DELAYS = (0.003, 0.03, 0.3)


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


def crash_worker(world: World) -> None:
    if workers := [process for process in world.workers if process.is_alive]:
        world.random.choice(workers).crash()


def hang_worker(world: World) -> None:
    if workers := [process for process in world.workers if process.is_alive]:
        world.random.choice(workers).freeze()


def break_connection(world: World) -> None:
    if world.network.dialled:
        cut(world, world.random.choice(list(world.network.dialled)))


def cut(world: World, socket: Socket) -> None:
    world.history.note("the connection from", socket.process, "to", socket.far.process, "breaks")
    if socket.carries_calls:
        world.checkers.broken_links[socket.process] = None
    socket.close()
    socket.far.close()


def partition(world: World) -> None:
    host = world.random.choice(world.nodes).host
    world.history.note(host.name, "is cut off")
    host.is_cut_off = True


def lose_node(world: World) -> None:
    """Seldom the first, which has the drivers."""
    nodes = world.nodes if world.random.random() < 0.2 else world.nodes[1:]
    if nodes and (node := world.random.choice(nodes)).host.is_up:
        node.lose(silently=world.random.random() < 0.5)


def remove_node(world: World) -> None:
    if world.nodes[1:]:
        world.random.choice(world.nodes[1:]).remove(graceful=world.random.random() < 0.5)


def end_job(world: World) -> None:
    world.random.choice(world.drivers).must_leave.set()


def crash_driver(world: World) -> None:
    world.random.choice(world.drivers).process.crash()


def crash_head(world: World) -> None:
    world.head.process.crash()


def cut_storage(world: World) -> None:
    assert world.head.storage is not None
    world.history.note("storage is unreachable")
    world.head.storage.is_reachable = False


FAULTS: dict[Callable[[World], None], int] = {
    crash_worker: 4,
    hang_worker: 2,
    break_connection: 2,
    partition: 2,
    lose_node: 1,
    remove_node: 1,
    end_job: 2,
    crash_driver: 1,
}
FAULTS_WITH_STORAGE = FAULTS | {crash_head: 12, cut_storage: 6}

# How long the faults last after the last one began. The longest lets a node be taken for dead.
AFTERMATH_SECONDS = (0.02, 0.02, 0.1, 0.1, 0.1, 0.3, 0.3, SETTINGS.node_timeout + 1)
