"""Ends tasks, and walks the tree of their descendants from worker to worker.

await    wait for the tasks             cancel   interrupt the tasks
retire   end the actors gracefully      force    kill the tasks' workers
abort    kill the tasks' workers and the actors, and return when all are gone
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import trio

from tinyray._core_worker.families import Family
from tinyray._core_worker.lease import Lease
from tinyray._core_worker.ref import Ref
from tinyray._core_worker.tasks import CANCELLED, Task
from tinyray._model.members import Peer
from tinyray._wire import messages as m
from tinyray._wire.directory import NodeDied, PeerDied

if TYPE_CHECKING:
    from tinyray._core_worker.client import Client

_LAST_WORD_SECONDS = 0.1  # for a worker to name its descendants before it is killed


class Canceller:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def cancel(self, ref: Ref, force: bool, recursive: bool) -> None:
        """Return when the worker has the order."""
        if ref._owner is not self._client.peer:
            await self._client.directory.tell_peer(ref._owner, m.CancelObject(ref._id, force, recursive))
        elif task := ref._task:
            del ref
            self.mark([task], force=force)
            await self._end_task(task, "force" if force else "cancel", recursive)

    async def on_cancel_object(self, request: m.CancelObject) -> None:
        if ref := self._client.ownership.find(request.object_id):
            await self.cancel(ref, request.force, request.recursive)

    async def on_end_descendants(self, request: m.EndDescendants) -> None:
        if family := self._client.families.of_tasks.get(request.task_id):
            await self.end(family, request.how)
            if request.how == "await":  # the nursery's body has ended, so nobody is left to fetch these
                for watch in list(family.unfetched):
                    await family.report(watch)

    def mark(self, tasks: Iterable[Task], *, force: bool) -> None:
        """Settle those that no worker has, and see that none is sent again."""
        client = self._client
        with client.guard:
            client.network.catch_up()
            tasks = [task for task in tasks if task.returns]
            for task in tasks:
                task.cancelled = True
                task.forced = task.forced or force
            for task in tasks:
                if task.link is None:
                    client.tasks.settle(task, CANCELLED)
                elif task.lease and (force or next(iter(task.lease.tasks)) != task.ticket):
                    task.lease.close()  # this needs no help from a worker that holds its GIL
            for lane in dict.fromkeys(task.lane for task in tasks):
                lane.pump()

    async def end(self, family: Family, how: m.Ending) -> None:
        if how == "await":
            await family.changes.until(lambda: not family.tasks)
        with self._client.guard:
            tasks = [] if how in ("await", "retire") else family.all_tasks()
        self.mark(tasks, force=how != "cancel")
        await self.end_members(family, tasks, how)

    async def end_members(self, family: Family, tasks: list[Task], how: m.Ending) -> None:
        client = self._client
        with client.guard:
            parts = family.with_nurseries()
            branches = [branch for part in parts for branch in part.branches.items()]
            actors = [actor for part in parts for actor in part.actors] if how in ("retire", "abort") else []
        async with trio.open_nursery() as nursery:
            for task in tasks:
                if task.link or task.branch:
                    nursery.start_soon(self._end_task, task, how, True)
            for task_id, worker in branches:
                nursery.start_soon(self._end_branch, task_id, worker, how)
            for actor_id in actors:
                nursery.start_soon(self._end_actor, actor_id, how)

    async def _end_actor(self, actor_id: str, how: m.Ending) -> None:
        client = self._client
        if how == "retire":
            await client.actors.kill_and_wait(actor_id, "out_of_scope", client.settings.kill_timeout)
        else:
            await client.actors.kill_and_wait(actor_id, "killed", 0)
        view = await client.directory.call_gcs(m.AwaitActorChange(actor_id, 0))
        if view.worker:
            await client.directory.call_gcs(m.AwaitOrphansGone(view.worker.id))

    async def _end_branch(self, task_id: bytes, worker: Peer, how: m.Ending) -> None:
        # That worker may be holding its GIL for some other task, and is not ours to kill.
        with trio.move_on_after(self._client.settings.kill_timeout if how == "abort" else math.inf):
            await self._client.directory.tell_peer(worker, m.EndDescendants(task_id, how))

    async def _end_task(self, task: Task, how: m.Ending, recursive: bool) -> None:
        with self._client.guard:
            link, lease = task.link, task.lease
            index = lease.index_of(task) if lease else 0
            is_first = lease is not None and next(iter(lease.tasks)) == task.ticket
        if lease and how != "cancel":
            await self._kill_worker(task, lease, index, how, ask_first=recursive and is_first)
        elif link:
            with (
                trio.move_on_after(self._client.settings.kill_timeout)
                if how == "abort"
                else trio.CancelScope()
            ):
                await self._interrupt(task, link.worker, recursive)
                if how != "cancel" and recursive:
                    await self._end_branch(task.id, link.worker, how)
                if how == "abort":
                    await self._settled(task)
            return
        if task.branch and recursive:
            await self._end_branch(task.id, task.branch, how)

    async def _interrupt(self, task: Task, worker: Peer, recursive: bool) -> None:
        client = self._client
        with contextlib.suppress(PeerDied):
            if not await client.directory.call_peer(worker, m.CancelTask(task.id, recursive)):
                with client.guard:
                    client.network.catch_up()  # if it had finished, its reply wins
                    client.tasks.settle(task, CANCELLED)

    async def _kill_worker(
        self, task: Task, lease: Lease, index: int, how: m.Ending, *, ask_first: bool
    ) -> None:
        directory, worker = self._client.directory, lease.link.worker
        if ask_first:
            with trio.move_on_after(_LAST_WORD_SECONDS):
                await directory.tell_peer(worker, m.EndDescendants(task.id, how))
        with contextlib.suppress(NodeDied):
            outcome = await directory.call_node(lease.node, m.AbortWorkerLease(lease.id, "cancelled", index))
            if how == "abort" and outcome.death:
                await directory.call_gcs(m.AwaitOrphansGone(worker.id))
        await self._settled(task)

    async def _settled(self, task: Task) -> None:
        if returns := task.returns:
            await self._client.results.any_ready(returns[:1])
