"""Ends tasks, and walks the tree of their descendants from worker to worker.

`how` is one of these:

await    wait for the tasks             cancel   interrupt the tasks
retire   end the actors gracefully      force    kill the tasks' workers
abort    kill the tasks' workers and the actors, and return when all are gone
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable

import trio

from tinyray._boundary import commit
from tinyray._core_worker.actors import Actors
from tinyray._core_worker.identity import Identity
from tinyray._core_worker.ref import Ref
from tinyray._core_worker.results import Results
from tinyray._core_worker.scopes import NurseryScope, Scopes, TaskScope
from tinyray._core_worker.task import CANCELLED, Task, TaskLease
from tinyray._core_worker.task_manager import TaskManager
from tinyray._model.members import Peer
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory, NodeDied, PeerDied
from tinyray._wire.transport import CallNetwork
from tinyray._wire.waits import race

_END_DESCENDANTS_SECONDS = 0.1  # for a worker to end a task's descendants, before it is killed


class Canceller:
    def __init__(
        self,
        me: Identity,
        directory: Directory,
        network: CallNetwork,
        results: Results,
        scopes: Scopes,
        manager: TaskManager,
        actors: Actors,
    ) -> None:
        self._me = me
        self._directory = directory
        self._network = network
        self._results = results
        self._scopes = scopes
        self._manager = manager
        self._actors = actors

    async def cancel(self, ref: Ref | None, force: bool, recursive: bool) -> None:
        """Return when the worker has the order."""
        if ref and ref._owner is not self._me.peer:
            await self._directory.tell_peer(ref._owner, m.CancelObject(ref._id, force, recursive))
        elif task := ref and self._manager.find(ref):
            del ref
            with commit:
                self.mark([task], force=force)
            await self._end_task(task, "force" if force else "cancel", recursive)

    def mark(self, tasks: Iterable[Task], *, force: bool) -> None:
        """Settle those that no worker has, and see that none is sent again."""
        self._network.catch_up()
        tasks = [task for task in tasks if task.is_pending]
        for task in tasks:
            task.cancelled = True
            task.forced = task.forced or force
        for task in tasks:
            if task.link is None:
                self._manager.settle(task, CANCELLED)
            elif task.lease and (force or len(task.lease.tasks) > 1):
                task.lease.close()  # this needs no help from a worker that holds its GIL
            elif task.stream and not task.lease:  # an actor's thread is not interrupted
                task.stream.close_when_paused()
        for submitter in dict.fromkeys(task.submitter for task in tasks):
            submitter.pump()

    async def supervise(self, nursery: NurseryScope, timeout: float | None) -> None:
        """Return when the nursery's body has ended, and nothing that it started is left."""

        async def end_normally() -> bool:
            await nursery.changes.until(lambda: nursery.body_ended)
            await self.end(nursery, "await")
            if nursery.has_failed():
                return False
            await self.end(nursery, "retire")
            return True

        async def fail() -> bool:
            await nursery.changes.until(nursery.has_failed)
            return False

        nursery.is_timed |= timeout is not None
        try:
            with trio.move_on_after(math.inf if timeout is None else timeout) as clock:
                while not (has_ended := await race(end_normally, fail)) and not nursery.has_failed():
                    pass  # another thread or async task has just fetched the failure
            nursery.timed_out = clock.cancelled_caught
            if nursery.timed_out or not has_ended or nursery.has_failed():
                with commit:
                    self._network.catch_up()  # a failure that has already happened still counts
                    nursery.stop()
                await self.end(nursery, "abort")
                if nursery.woke_body:  # it may have started more actors meanwhile
                    await nursery.changes.until(lambda: nursery.body_ended)
                    await self.end(nursery, "abort")
        finally:
            with commit:
                self._scopes.close_nursery(nursery)

    async def on_end_descendants(self, request: m.EndDescendants) -> None:
        if scope := self._scopes.of_tasks.get(request.task_id):
            await self.end(scope, request.how)
            if request.how == "await":  # the nursery's body has ended, so nobody is left to fetch these
                for watch in list(scope.unfetched):
                    await self._scopes.report(scope, watch)

    async def end(self, scope: TaskScope, how: m.Ending) -> None:
        if how == "await":
            await self._close_paused_generators(scope)
            await scope.changes.until(lambda: not scope.tasks)
        with commit:
            tasks = [] if how in ("await", "retire") else scope.all_tasks()
            self.mark(tasks, force=how != "cancel")
        await self.end_members(scope, tasks, how)

    async def _close_paused_generators(self, scope: TaskScope) -> None:
        """Their reader has left the block, so back-pressure would hold them for ever."""
        with commit:
            tasks = [task for task in scope.tasks if task.stream and task.plan.spec.backpressure]
            # One that was dropped halfway no longer asks whether to go on, so it is cancelled. One that
            # was never read is meant to run to its end.
            dropped = [task for task in tasks if task.stream.is_unread and task.stream.consumed]
            for task in tasks:
                if not task.stream.is_unread:
                    task.stream.close_when_paused()
            self.mark(dropped, force=False)
        for task in dropped:
            await self._end_task(task, "cancel", recursive=False)

    async def end_members(self, scope: TaskScope, tasks: list[Task], how: m.Ending) -> None:
        with commit:
            parts = scope.with_nurseries()
            ancestors = [task for part in parts for task in part.ancestors]
            actors = [actor for part in parts for actor in part.actors] if how in ("retire", "abort") else []
        async with trio.open_nursery() as nursery:
            for task in dict.fromkeys([*tasks, *ancestors]):
                if task.link or task.descendants_on:
                    nursery.start_soon(self._end_task, task, how, True)
            for actor_id in actors:
                nursery.start_soon(self._end_actor, actor_id, how)

    async def _end_actor(self, actor_id: str, how: m.Ending) -> None:
        call_gcs = self._directory.call_gcs
        if how == "retire":
            spared = await self._actors.kill(actor_id, "out_of_scope", self._me.settings.kill_timeout)
        else:
            spared = await self._actors.kill(actor_id, "killed", 0)
        await call_gcs(m.AwaitActorExit(actor_id, spared))
        if worker := (await call_gcs(m.AwaitActorChange(actor_id, 0, has_calls=False))).worker:
            await call_gcs(m.AwaitOrphansGone(worker.id))

    async def _end_task(self, task: Task, how: m.Ending, recursive: bool) -> None:
        with commit:
            link, lease = (task.link, task.lease) if task.cancelled else (None, None)
            index, is_first = (lease.index_of(task), lease.is_first(task)) if lease else (0, False)
        if link and lease and how != "cancel":
            await self._kill_worker(task, link.worker, lease, index, how, ask_first=recursive and is_first)
        elif link and lease and not is_first:  # it is taken back, even if the worker is holding its GIL
            await race(lambda: self._interrupt(task, link.worker, recursive), lambda: self._settled(task))
        elif link:
            with self._time_limit(how):
                await self._interrupt(task, link.worker, recursive)
                if how != "cancel" and recursive:
                    await self._directory.tell_peer(link.worker, m.EndDescendants(task.id, how))
                if how == "abort":
                    await self._settled(task)
        for other in task.descendants_on if recursive else ():
            with self._time_limit(how):
                await self._directory.tell_peer(other.worker, m.EndDescendants(task.id, how))

    def _time_limit(self, how: m.Ending) -> trio.CancelScope:
        """Limits an abort's wait for a worker that it may not kill, and that may be holding its GIL."""
        return trio.move_on_after(self._me.settings.kill_timeout if how == "abort" else math.inf)

    async def _interrupt(self, task: Task, worker: Peer, recursive: bool) -> None:
        with contextlib.suppress(PeerDied):
            if not await self._directory.call_peer(worker, m.CancelTask(task.id, recursive)):
                with commit:
                    self._network.catch_up()  # if it had finished, its reply wins
                    self._manager.settle(task, CANCELLED)

    async def _kill_worker(
        self, task: Task, worker: Peer, lease: TaskLease, index: int, how: m.Ending, *, ask_first: bool
    ) -> None:
        directory = self._directory
        if ask_first:
            with trio.move_on_after(_END_DESCENDANTS_SECONDS):
                await directory.tell_peer(worker, m.EndDescendants(task.id, how))
        with contextlib.suppress(NodeDied):
            outcome = await directory.call_node(lease.node, m.AbortWorkerLease(lease.id, "cancelled", index))
            if how == "abort" and outcome.death:
                await directory.call_gcs(m.AwaitOrphansGone(worker.id))
        await self._settled(task)

    async def _settled(self, task: Task) -> None:
        if returns := task.returns:
            await self._results.any_ready(returns[:1])
