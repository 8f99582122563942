"""Once the faults have stopped, winds a cluster down in stages, and demands that each comes to rest."""

from __future__ import annotations

import contextlib
import gc
from collections import Counter
from collections.abc import Callable, Collection, Iterator

import trio

from tinyray._model.ids import OBJECT_ID_BYTES
from tinyray._model.specs import ActorState
from tinyray._objects.allocator import whole_pages
from tinyray._raylet.lease import Lease
from tinyray._simulator.circles import held_by_circles
from tinyray._simulator.cluster import Node
from tinyray._simulator.rules import HEAD, KILLS, LEAKS, NAMES, RESOURCES, SETTLES
from tinyray._simulator.user import User
from tinyray._simulator.world import World
from tinyray._wire import messages as m
from tinyray.exceptions import RayError

Violations = Iterator[tuple[object, ...]]  # each starts with the rule that it breaks

_SPARE_NODE = {"CPU": 64, "slot": 64}
_SPARE_STORE_BYTES = 16 << 20
_PATIENCE_SECONDS = 25
_FIRST_PAUSE_SECONDS = 0.02


async def settle(world: World) -> None:
    world.heal()
    await _until_no(world, _unfinished_endings)
    world.history.note("long tasks end, and a node with room for everything joins")
    world.long_tasks_end.set()
    world.store_bytes = _SPARE_STORE_BYTES
    await world.add_nodes(_SPARE_NODE)
    await _until_no(world, _unsettled_work)
    world.history.note("every program reads the refs that it holds, and lets go")
    for user in _living_users(world):
        user.core.loop.spawn(_read_and_let_go, user)
    await _until_no(world, _unsettled_work, _unused_things)
    world.history.note("every job ends")
    for driver in world.drivers:
        driver.must_leave.set()
    for actor in list(world.gcs.actors.living.values()):
        order = m.DestroyActor("the last", actor.spec.id, "killed", 0)
        world.head.loop.spawn(world.gcs.call_gcs, order)
    await _until_no(world, _leftovers)


async def _until_no(world: World, *searches: Callable[[World], Violations]) -> None:
    deadline, pause = trio.current_time() + _PATIENCE_SECONDS, _FIRST_PAUSE_SECONDS
    searches = (*searches, _unfinished_endings)
    while violation := next((found for search in searches for found in search(world)), None):
        if trio.current_time() > deadline:
            world.history.fail(str(violation[0]), *violation[1:])
        if trio.current_time() > deadline - _PATIENCE_SECONDS / 2:
            gc.collect()  # an actor that calls itself can return a value that holds its own ref
        await trio.sleep(pause)
        pause = min(1.5 * pause, 1)
    for user in _living_users(world):
        world.checkers.check_held(user)


async def _read_and_let_go(user: User) -> None:
    for index in range(len(user.refs)):
        with contextlib.suppress(RayError, IndexError):
            await user.get(user.refs[index])
    user.checkers.check_held(user)
    user.let_go()


def _living_users(world: World) -> list[User]:
    return [user for user in world.checkers.users if isinstance(user, User) and user.process.is_alive]


def _living_nodes(world: World) -> list[Node]:
    return [node for node in world.nodes if node.process.is_alive]


def _leases(node: Node) -> list[Lease]:
    table = node.raylet.scheduler.table
    return [*table.waiting.values(), *table.active.values()]


def _unfinished_endings(world: World) -> Violations:
    """Whatever was told to end has, while the long tasks still run."""
    checkers, gcs = world.checkers, world.gcs
    if not world.head.is_serving:
        yield HEAD, "none is serving"
    for node in world.nodes:
        if node.process.is_alive != world.is_member(node.id):
            yield LEAKS, node.process, "and the GCS disagree about whether it lives"
        if not (node.process.is_alive or node.was_harmed or world.had_lossy_network):
            yield HEAD, node.process, "was ended though nothing was wrong with it"
    for actor_id in checkers.registered:
        if actor_id not in gcs.actors.living and actor_id not in gcs.actors.dead:
            yield HEAD, actor_id, "has been forgotten"
    names = Counter(actor.spec.name for actor in gcs.actors.living.values() if not actor.doomed)
    for name, count in names.items():
        if name is not None and count > 1:
            yield NAMES, count, "actors are called", name
    for group in gcs.groups.living.values():
        if not any(job_id in gcs.jobs.running for job_id in group.view.spec.owners):
            yield LEAKS, "placement group", group.view.spec.id, "outlives its job"
    for actor_id, spared in checkers.killed.items():
        for process in checkers.hosts_of(actor_id, spared):
            yield KILLS, actor_id, "still lives in", process
        if (actor := gcs.actors.living.get(actor_id)) and actor.incarnation < spared:
            yield KILLS, actor_id, "is still", actor.state
    living = {core.me.peer.id: core for process, core in checkers.clients.items() if process.is_alive}
    jobs = {core.me.job.id for core in living.values() if core.me.peer.is_driver and not core.me.ended}
    jobs.update(actor.spec.id for actor in gcs.actors.living.values() if actor.spec.detached)
    for job_id in gcs.jobs.running:
        if job_id not in jobs:
            yield LEAKS, "the GCS has not ended", job_id
    for actor in gcs.actors.living.values():
        if actor.state is ActorState.EXITING:
            yield KILLS, actor.spec, "is still", actor.state
        if not actor.spec.detached and actor.spec.owner.id not in living:
            yield LEAKS, actor.spec, "outlives its owner"
    for process, boot in world.workers.items():
        if process.is_alive and not (boot.job.id in jobs and world.is_member(boot.node.ref.id)):
            yield LEAKS, process, "outlives", boot.job, "or its node"
    for node in _living_nodes(world):
        yield from _miscounted_resources(node)
        for group_id in node.raylet.scheduler.table.bundles:
            if group_id not in gcs.groups.living:
                yield RESOURCES, node.process, "still reserves a bundle of", group_id
        for lease in _leases(node):
            holder, hosted = lease.request.holder, lease.request.actor
            actor = hosted and gcs.actors.living.get(hosted[0])
            if (
                holder.id not in living
                if holder
                else not (hosted and actor and actor.incarnation == hosted[1])
            ):
                yield LEAKS, node.process, "still has", lease.request, "which is", lease.state
        store = node.raylet.objects.store
        for block in store.blocks.values():
            if block.stored.owner.id not in living:
                yield LEAKS, node.process, "keeps", block.stored, "after its owner"
        for client_id in store.pins:
            if client_id not in living:
                yield LEAKS, node.process, "keeps the pins of", client_id


def _miscounted_resources(node: Node) -> Violations:
    table = node.raylet.scheduler.table
    allocations = [lease.allocation for lease in _leases(node) if lease.allocation]
    ledgers = [table.ledger, *(bundle for group in table.bundles.values() for bundle in group.values())]
    counted: Counter[str] = Counter()
    for ledger in dict.fromkeys((*ledgers, *(allocation.ledger for allocation in allocations))):
        counted.update(ledger.available)
    for allocation in allocations:
        lent = "CPU" if allocation.cpu_is_lent else None
        counted.update({name: amount for name, amount in allocation.shape if name != lent})
    if any(counted[name] != amount for name, amount in node.resources.items()):
        yield RESOURCES, node.process, "has", node.resources, "but accounts for", dict(counted)


def _unsettled_work(world: World) -> Violations:
    for process, core in world.checkers.clients.items():
        if process.is_alive:
            for task_id in core.tasks.pending:
                yield SETTLES, "task", task_id, "is still pending"
    for driver in world.drivers:
        if driver.process.is_alive and driver.is_busy:
            yield SETTLES, driver.process, "is stuck in a call to the API"
    for process, count in world.checkers.running_calls.items():
        if count and process.is_alive:
            yield SETTLES, process, "still runs a call"
    for actor in world.gcs.actors.living.values():
        if actor.state is not ActorState.ALIVE:
            yield SETTLES, actor.spec, "is still", actor.state


def _unused_things(world: World) -> Violations:
    """Nobody holds a ref or runs a task, though the jobs go on."""
    actors = world.gcs.actors.living.values()
    for user in _living_users(world):
        if user.refs or user.handles:
            yield SETTLES, user.process, "cannot read one of", [ref._id for ref in user.refs]
    for node in _living_nodes(world):
        for lease in _leases(node):
            if lease.request.holder:
                yield LEAKS, node.process, "still has", lease.request, "which is", lease.state
    if any(actor.spec.detached and actor.spec.max_restarts for actor in actors):
        return  # it may need its constructor's arguments again
    in_circles = held_by_circles(core for process, core in world.checkers.clients.items() if process.is_alive)
    for actor in actors:
        if not actor.spec.detached and bytes.fromhex(actor.spec.id) not in in_circles:
            yield LEAKS, actor.spec, "outlives its last handle"
    yield from _stored_objects(world, in_circles)


def _stored_objects(world: World, excused_ids: Collection[bytes] = ()) -> Violations:
    for node in _living_nodes(world):
        store = node.raylet.objects.store
        # A copy is freed by the node that it came from. With that node dead, it waits to be evicted.
        excused = [
            block
            for key, block in store.blocks.items()
            if not world.is_member(block.stored.node.id) or key[:OBJECT_ID_BYTES] in excused_ids
        ]
        if store.allocator.used > sum(whole_pages(block.size) for block in excused if not block.pins):
            yield LEAKS, node.process, "still stores", list(store.blocks), "or a block that is pinned"


def _leftovers(world: World) -> Violations:
    for process in (*world.workers, *(driver.process for driver in world.drivers)):
        if process.is_alive:
            yield LEAKS, process, "is still there"
    for node in _living_nodes(world):
        for lease in _leases(node):
            yield LEAKS, node.process, "still has", lease.request
    yield from _stored_objects(world)
