"""Takes a node out of the cluster without losing its work: first tasks, then actors, then objects."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable, Sized

import trio

from tinyray._model.members import NodeInfo, NodeRef
from tinyray._model.payloads import Stored
from tinyray._raylet.lease import Lease, LeaseState
from tinyray._raylet.objects import ObjectService
from tinyray._raylet.pool import WorkerPool
from tinyray._raylet.scheduler import Scheduler
from tinyray._raylet.workers import Worker
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory, NodeDied
from tinyray._wire.loop import Loop
from tinyray._wire.rpc import Handlers
from tinyray._wire.waits import Changes, race
from tinyray.exceptions import ObjectLostError, ObjectStoreFullError, OwnerDiedError, RaySystemError

_LOOK_AGAIN_SECONDS = 0.1
_LAST_MOVES_SECONDS = 10
_ANSWER_SECONDS = 5  # for a worker to say whether it is needed


class Drainer:
    def __init__(
        self,
        loop: Loop,
        directory: Directory,
        node: NodeInfo,
        scheduler: Scheduler,
        pool: WorkerPool,
        objects: ObjectService,
        drivers: Sized,
        kill_timeout: float,
        leave: Callable[[], Awaitable[None]],
    ) -> None:
        self.report: m.DrainReport | None = None
        self._loop = loop
        self._directory = directory
        self._node = node
        self._scheduler = scheduler
        self._table = scheduler.table
        self._pool = pool
        self._objects = objects
        self._drivers = drivers
        self._kill_timeout = kill_timeout
        self._leave = leave
        self._is_under_way = False
        self._changes = Changes()
        self._moved: dict[bytes, None] = {}

    def handlers(self) -> Handlers:
        return {m.DrainNode: self._on_drain, m.RetireNode: self._on_retire, m.AwaitIdle: self._await_idle}

    async def _on_drain(self, request: m.DrainNode) -> m.DrainReport:
        if self._node.is_head:
            raise RaySystemError("the head's node cannot be drained, since the head would end with it")
        while self.report is None:
            await self._attempt(self._drain, request.seconds)
        return self.report

    async def _on_retire(self, request: m.RetireNode) -> bool:
        await self._attempt(self._retire, request.seconds)
        return self.report is not None

    async def _attempt(self, way: Callable[[float], Awaitable[None]], seconds: float) -> None:
        """One at a time, and to its end even if the one who asked goes away."""

        async def run() -> None:
            self._set_draining(True)
            await way(seconds)
            self._set_draining(self.report is not None)
            self._is_under_way = False
            self._changes.notify()
            if self.report:
                await self._leave()

        if not (self._is_under_way or self.report):
            self._is_under_way = True
            self._loop.spawn(run)
        await self._changes.until(lambda: not self._is_under_way)

    def _set_draining(self, is_draining: bool) -> None:
        self._scheduler.is_draining = self._objects.is_leaving = is_draining
        self._scheduler.reschedule()

    async def _drain(self, seconds: float) -> None:
        deadline = trio.current_time() + seconds
        reserve = min(seconds / 2, self._kill_timeout + _LAST_MOVES_SECONDS)  # for exit hooks and last moves
        interrupted = sum(lease.request.actor is None for lease in self._table.active.values())
        with trio.move_on_at(deadline - reserve):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._move_objects)
                while True:
                    self._stop_further_tasks()
                    workers = [w for w in self._pool.workers.values() if not self._table.hosts_actor(w)]
                    interrupted = await self._count_needed(workers) + len(self._drivers)
                    if not interrupted:
                        break
                    await trio.sleep(_LOOK_AGAIN_SECONDS)
        await self._finish(deadline, min(self._kill_timeout, reserve / 2), interrupted)

    async def _retire(self, seconds: float) -> None:
        is_harmless = False
        with trio.move_on_after(seconds):
            is_harmless = not (
                self._is_busy()
                or await self._count_needed(list(self._pool.workers.values()))
                or not await self._move_objects()
                or self._is_busy()
            )
        if is_harmless:
            deadline = trio.current_time() + self._kill_timeout + _LAST_MOVES_SECONDS
            await self._finish(deadline, self._kill_timeout, 0)
        else:
            self._moved.clear()  # the nodes that took them may be gone by the next attempt

    async def _finish(self, deadline: float, grace_seconds: float, interrupted: int) -> None:
        workers = list(self._pool.workers.values())
        actors = sum(map(self._table.hosts_actor, workers))
        with trio.move_on_at(deadline):
            await self._pool.end_all(workers, "node_died", grace_seconds)
            self._objects.is_closed = True
            await self._move_objects()
            if self._objects.store.reserves:  # a driver may yet store something in its own
                await self._objects.reserves_returned()
                await self._move_objects()
        self.report = m.DrainReport(len(self._moved), len(self._unmoved()), actors, interrupted)

    def _stop_further_tasks(self) -> None:
        self._scheduler.drop(
            lambda lease: lease.state is LeaseState.GRANTED and lease.request.actor is None,
            m.LeaseDenied("its node is being drained"),
        )

    async def _count_needed(self, workers: list[Worker]) -> int:
        """Those that run something or own something in use. Ownership cannot be moved."""
        needed = len(workers)

        async def ask(worker: Worker) -> None:
            nonlocal needed
            if worker.peer and (worker not in self._table.by_worker or self._table.hosts_actor(worker)):
                answer = await self._pool.call(worker, m.OfferRetirement())
                needed -= answer is not False

        with trio.move_on_after(_ANSWER_SECONDS):
            async with trio.open_nursery() as nursery:
                for worker in workers:
                    nursery.start_soon(ask, worker)
        return needed

    def _unmoved(self) -> list[Stored]:
        return [stored for stored in self._objects.originals() if stored.key not in self._moved]

    async def _move_objects(self) -> bool:
        """Say whether each found a place."""
        refused: dict[bytes, None] = {}
        while waiting := [stored for stored in self._unmoved() if stored.key not in refused]:
            nodes = (await self._directory.call_gcs(m.GetCluster())).nodes
            others = [node for node in nodes if node.ref != self._node.ref]
            others.sort(key=lambda node: -node.arena.size)
            for stored in waiting:
                await self._objects.written(stored.key)
                if not await self._move(stored, [node.ref for node in others]):
                    refused[stored.key] = None
        return not self._unmoved()

    async def _move(self, stored: Stored, nodes: list[NodeRef]) -> bool:
        request = m.AdoptObject(stored.replace(node=self._node.ref))
        for node in nodes:
            # That node may be dead, full or leaving too, and the object may have been freed meanwhile.
            with contextlib.suppress(NodeDied, ObjectStoreFullError, ObjectLostError, OwnerDiedError):
                await self._directory.call_node(node, request)
                self._moved[stored.key] = None
                return True
        return False

    def _is_busy(self) -> bool:
        is_leased = not all(map(_serves_only_this_node, self._table.active.values()))
        return is_leased or bool(self._drivers) or bool(self._table.bundles)

    async def _await_idle(self, request: m.AwaitIdle) -> None:
        changes = self._scheduler.changes

        async def work_came() -> bool:
            await changes.until(self._is_busy)
            return True

        while True:
            await changes.until(lambda: not self._is_busy())
            if not await race(work_came, lambda: trio.sleep(request.seconds)):
                return


def _serves_only_this_node(lease: Lease) -> bool:
    """An actor that takes no resource and is pinned here may go with its node."""
    demand = lease.request.demand
    return bool(lease.request.actor and not demand.shape and demand.affinity and not demand.affinity.soft)
