"""The connections to workers: the frames that carry a task, and what becomes of each reply."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator

import trio

from tinyray._boundary import commit
from tinyray._core_worker.borrowing import Borrowing
from tinyray._core_worker.identity import Identity
from tinyray._core_worker.task import SENT, Code, Task, TaskLease
from tinyray._core_worker.task_manager import TaskManager
from tinyray._model.members import Peer
from tinyray._model.payloads import RefName, refs_in
from tinyray._model.specs import CallSpec
from tinyray._wire import calls
from tinyray._wire import messages as m
from tinyray._wire.calls import CALL, LeaseTerms
from tinyray._wire.codec import Frame
from tinyray._wire.directory import Directory
from tinyray._wire.loop import Loop
from tinyray._wire.transport import CallLink, CallNetwork, ChannelClosed, OutOfDescriptors
from tinyray._wire.waits import SharedChanges

BROKE = "the connection to it broke"

_NOT_A_REPLY = calls.ITEM | calls.DESCENDANTS_ENDED
_ENDS_LEASE = calls.SKIPPED | calls.LEASE_OVER


class Link:
    channel: CallLink

    def __init__(self, links: Links, worker: Peer, number: int) -> None:
        self.worker = worker
        self.is_neighbour = worker.node == links.me.node.ref
        self.number = number
        self.unacknowledged = 0  # replies that hold refs
        self.in_flight: dict[int, Task] = {}
        self.next_ticket = 0
        self.lease: TaskLease | None = None  # the latest
        self.is_open = False
        self.is_closed = False
        self.shortage: OutOfDescriptors | None = None  # that kept it from opening
        self.changes = SharedChanges(links.loop)
        self.scope = trio.CancelScope()
        self._links = links
        self._manager = links.manager
        # What the worker has been sent already.
        self._specs: dict[int, CallSpec] = {}  # by slot
        self._codes: dict[bytes, None] = {}  # by digest, the oldest first

    def on_open(self, link: CallLink) -> None:
        self.channel = link
        link.send((calls.CALLER, self._links.me.peer, self.number))
        self.is_open = True
        self.changes.notify()

    def has_newer_lease(self, terms: LeaseTerms) -> bool:
        """A grant can be overtaken by the next one of the same worker."""
        return self.lease is not None and self.lease.generation > terms.generation

    def send(self, tasks: Iterable[Task]) -> None:
        frames: list[Frame] = []
        for task in tasks:
            plan = task.plan
            if self._specs.get(plan.slot) is not plan.spec:
                self._specs[plan.slot] = plan.spec
                if plan.code and plan.code.digest not in self._codes:
                    frames += self._code_frames(plan.code)
                frames.append((calls.SPEC, plan.slot, plan.spec))
            task.move_to(SENT)
            task.link = self
            task.submitter.in_flight += 1
            ticket = task.ticket = self.next_ticket
            self.next_ticket += 1
            self.in_flight[ticket] = task
            values = [(key, ref._payload) for key, ref in task.dependencies] if task.dependencies else ()
            supervisor = task.scope and task.scope.supervisor
            frames.append(
                (CALL, ticket, plan.slot, task.id, task.attempt, task.arguments, values, supervisor)
            )
        if len(frames) == 1:
            self.channel.send(frames[0])
        else:
            self.channel.send_all(frames)

    def _code_frames(self, code: Code) -> Iterator[Frame]:
        if len(self._codes) == calls.MAX_CODES:
            del self._codes[oldest := next(iter(self._codes))]
            yield calls.CODE, oldest, None
        self._codes[code.digest] = None
        yield calls.CODE, code.digest, code.pickled

    def withdraw(self, tasks: Iterable[Task]) -> list[Task]:
        """Stop expecting replies for these. The caller has them queued again or settled."""
        withdrawn = list(tasks)
        for task in withdrawn:
            del self.in_flight[task.ticket]
            if task.lease:
                del task.lease.tasks[task.ticket]
            task.link = task.lease = None
            task.submitter.in_flight -= 1
        return withdrawn

    def lose(self, tasks: Iterable[Task]) -> list[Task]:
        """Withdraw tasks that may have started."""
        lost = self.withdraw(tasks)
        for task in lost:
            self._manager.discard_unanswered(task, self.worker.node)
            self._manager.history.failed_on[task.id, task.attempt] = self.worker
        return lost

    def on_frames(self, frames: list[Frame]) -> None:
        manager = self._manager
        settle, add_run = manager.settle, manager.history.add_run
        submitter = None
        for ticket, flags, results, seconds, reply_number, start in frames:
            if flags & _NOT_A_REPLY:
                if flags & calls.DESCENDANTS_ENDED:
                    manager.descendants_ended(results, self)
                elif task := self.in_flight.get(ticket):
                    manager.accept_item(task, self.worker.node, seconds, results[0])  # `seconds` is its index
                else:
                    manager.discard(results)
            elif (task := self.in_flight.pop(ticket, None)) is None:
                manager.discard(results)
            else:
                if submitter is not task.submitter:
                    if submitter:
                        submitter.pump()
                    submitter = task.submitter
                if add_run and start:
                    spec, kind = task.plan.spec, type(results)
                    add_run(
                        (task.id, task.attempt, spec, submitter.subject, self.worker, start, seconds, kind)
                    )
                task.link = None
                submitter.in_flight -= 1
                if task.lease:
                    task.lease.answered(task, seconds, flags & _ENDS_LEASE)
                if flags or task.cancelled:
                    manager.accept_reply(task, self, flags, results)
                else:
                    settle(task, results)
            if reply_number:
                names = [name for payload in results for name in refs_in(payload)]
                self.unacknowledged += 1
                self._links.loop.spawn(self._acknowledge, reply_number, names)
        if submitter:
            submitter.pump()

    async def _acknowledge(self, reply_number: int, names: list[RefName]) -> None:
        await self._links.borrowing.acknowledge(self.worker, reply_number, names)
        with commit:
            self.unacknowledged -= 1
        if self.is_closed:
            self.changes.notify()

    async def hang_up(self) -> None:
        """The worker is dead, though a process that it forked, or its silent host, may keep the socket."""
        with commit:
            self._links.network.catch_up()
        self.scope.cancel()
        await self.changes.until(lambda: self.is_closed)


class Links:
    def __init__(
        self,
        me: Identity,
        loop: Loop,
        directory: Directory,
        network: CallNetwork,
        manager: TaskManager,
        borrowing: Borrowing,
    ) -> None:
        self.me = me
        self.loop = loop
        self.network = network
        self.manager = manager
        self.borrowing = borrowing
        self._directory = directory
        self._links: dict[str, Link] = {}
        self._numbers = itertools.count(1)

    async def open(self, worker: Peer) -> Link | None:
        """None if the worker cannot be reached just now, and `OutOfDescriptors` if no worker can.

        A link is kept for as long as its worker lives.
        """
        link = self._links.get(worker.id)
        if link is None:
            link = self._links[worker.id] = Link(self, worker, next(self._numbers))
            self.loop.spawn(self._carry, link)
        await link.changes.until(lambda: link.is_open or link.is_closed)
        if link.shortage:
            raise OutOfDescriptors(*link.shortage.args)
        return None if link.is_closed else link

    def leases_on_this_node(self) -> dict[str, TaskLease]:
        """On the trio thread. Those that are open."""
        leases = (link.lease for link in self._links.values() if link.is_neighbour)
        return {lease.id: lease for lease in leases if lease and lease.is_open}

    async def _carry(self, link: Link) -> None:
        assert link.worker.call_address is not None
        with link.scope, contextlib.suppress(ChannelClosed):
            try:
                await self.network.carry(link.worker.call_address, link)
            except OutOfDescriptors as shortage:
                link.shortage = shortage.with_traceback(None)
        del self._links[link.worker.id]
        link.is_open, link.is_closed = False, True
        link.changes.notify()
        with commit:
            ancestors = [id_ for id_, task in self.manager.ancestors.items() if link in task.descendants_on]
        if ancestors:
            self.loop.spawn(self._await_descendants, link, tuple(ancestors))
        if link.in_flight:  # a reply that holds refs may have been lost, or be still to come
            await link.changes.until(lambda: not link.unacknowledged)
            await self._directory.tell_peer(link.worker, m.UnpinReplies(self.me.peer.id, link.number))

    async def _await_descendants(self, link: Link, task_ids: tuple[bytes, ...]) -> None:
        """The link has closed, so the worker can no longer say when they end. Ask it."""
        await self._directory.tell_peer(link.worker, m.AwaitDescendants(task_ids))
        with commit:
            for task_id in task_ids:
                self.manager.descendants_ended(task_id, link)
