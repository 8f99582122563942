"""A client's connections to workers, and what it does with each reply."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import trio

from tinyray._core_worker.tasks import CANCELLED, Code, Task
from tinyray._model.ids import object_id
from tinyray._model.members import Peer
from tinyray._model.payloads import Failure, Payload, RefName, Stored, refs_in, result_key
from tinyray._model.specs import CallSpec
from tinyray._wire import messages as m
from tinyray._wire.calls import (
    CALL,
    CALLER,
    CODE,
    HAS_DESCENDANTS,
    ITEM,
    LEASE_OVER,
    MAX_CODES,
    RETRYABLE,
    SKIPPED,
    SPEC,
    STORED,
    LeaseTerms,
)
from tinyray._wire.codec import Frame
from tinyray._wire.transport import CallLink, ChannelClosed, OutOfDescriptors
from tinyray._wire.waits import SharedChanges

if TYPE_CHECKING:
    from tinyray._core_worker.client import Client
    from tinyray._core_worker.lease import Lease


class Link:
    """Call the plain methods under the guard."""

    channel: CallLink

    def __init__(self, client: Client, worker: Peer, number: int) -> None:
        self.worker = worker
        self.is_neighbour = worker.node == client.node.ref
        self.number = number
        self.open_loans = 0
        self.in_flight: dict[int, Task] = {}
        self.next_ticket = 0
        self.lease: Lease | None = None  # the latest
        self.is_open = False
        self.is_closed = False
        self.shortage: OutOfDescriptors | None = None  # that kept it from opening
        self.changes = SharedChanges(client.loop)
        self.scope = trio.CancelScope()
        self._client = client
        self._specs: dict[int, CallSpec] = {}
        self._codes: dict[bytes, None] = {}

    def on_open(self, link: CallLink) -> None:
        self.channel = link
        link.send((CALLER, self._client.peer, self.number))
        self.is_open = True
        self.changes.notify()

    def is_past(self, terms: LeaseTerms) -> bool:
        """A grant can be overtaken by the next one of the same worker."""
        return self.lease is not None and self.lease.generation > terms.generation

    def send(self, tasks: Iterable[Task]) -> None:
        frames: list[Frame] = []
        for task in tasks:
            plan = task.plan
            if self._specs.get(plan.slot) is not plan.spec:
                self._specs[plan.slot] = plan.spec
                if plan.code and plan.code.digest not in self._codes:
                    frames += self._ship(plan.code)
                frames.append((SPEC, plan.slot, plan.spec))
            task.link = self
            ticket = task.ticket = self.next_ticket
            self.next_ticket += 1
            self.in_flight[ticket] = task
            values = [(key, ref._payload) for key, ref in task.dependencies] if task.dependencies else ()
            supervisor = task.family and task.family.supervisor
            frames.append(
                (CALL, ticket, plan.slot, task.id, task.attempt, task.arguments, values, supervisor)
            )
        if len(frames) == 1:
            self.channel.send(frames[0])
        else:
            self.channel.send_all(frames)

    def _ship(self, code: Code) -> Iterator[Frame]:
        if len(self._codes) == MAX_CODES:
            del self._codes[oldest := next(iter(self._codes))]
            yield CODE, oldest, None
        self._codes[code.digest] = None
        yield CODE, code.digest, code.pickled

    def withdraw(self, tasks: Iterable[Task]) -> list[Task]:
        """Stop expecting replies for these."""
        withdrawn = list(tasks)
        for task in withdrawn:
            del self.in_flight[task.ticket]
            if task.lease:
                del task.lease.tasks[task.ticket]
            task.link = task.lease = None
        return withdrawn

    def lose(self, tasks: Iterable[Task]) -> list[Task]:
        """Withdraw tasks that may have started, and free what they stored or may yet store."""
        lost = self.withdraw(tasks)
        keys = []
        for task in lost:
            stream = self._client.streams.get(task.id)
            indexes = [stream.received + 1] if stream else range(task.plan.spec.num_returns)
            keys += [result_key(object_id(task.id, index), task.attempt) for index in indexes]
        if keys:
            self._client.ownership.free_stored(self.worker.node, keys)
        return lost

    def on_frames(self, frames: list[Frame]) -> None:
        settle, add_run = self._client.tasks.settle, self._client.tasks.history.add_run
        lane = None
        for ticket, flags, results, seconds, loan, start in frames:
            if flags & ITEM:
                self._take_item(ticket, seconds, results[0])
            elif (task := self.in_flight.pop(ticket, None)) is None:
                self._discard(results)
            else:
                if lane is not task.lane:
                    if lane:
                        lane.pump()
                    lane = task.lane
                if add_run and start:
                    spec, kind = task.plan.spec, type(results)
                    add_run((task.id, task.attempt, spec, lane.subject, self.worker, start, seconds, kind))
                task.link = None
                if task.lease:
                    task.lease.answered(task, seconds, flags & (SKIPPED | LEASE_OVER))
                if flags or task.cancelled:
                    self._conclude(task, flags, results)
                else:
                    settle(task, results)
            if loan:
                names = [name for payload in results for name in refs_in(payload)]
                self.open_loans += 1
                self._client.loop.spawn(self._repay, loan, names)
        if lane:
            lane.pump()

    def _take_item(self, ticket: int, index: int, item: Payload) -> None:
        task = self.in_flight.get(ticket)
        stream = self._client.streams.get(task.id) if task else None
        if not (task and stream and self._client.lineage.accept_item(task, stream, index, item)):
            self._discard([item])

    async def _repay(self, loan: int, names: list[RefName]) -> None:
        await self._client.borrowing.repay(self.worker, loan, names)
        with self._client.guard:
            self.open_loans -= 1
        if self.is_closed:
            self.changes.notify()

    def _conclude(self, task: Task, flags: int, results: Any) -> None:
        tasks = self._client.tasks
        if flags & HAS_DESCENDANTS:
            task.branch = self.worker
        if flags & SKIPPED:
            tasks.requeue([task])
        elif flags & RETRYABLE and task.may_retry:
            task.attempt += 1
            tasks.requeue([task])
        elif task.forced or task.returns is None:
            self._discard(results)
            tasks.settle(task, CANCELLED)
        else:
            if flags & STORED:
                self._client.lineage.record(task, results, self.worker.node)
            tasks.settle(task, results)

    def _discard(self, results: Any) -> None:
        for payload in () if isinstance(results, Failure) else results:
            if isinstance(payload, Stored):
                self._client.ownership.free_stored(payload.node, [payload.key])

    async def hang_up(self) -> None:
        """The worker is dead, though a process that it forked, or its silent host, may keep the socket."""
        with self._client.guard:
            self._client.network.catch_up()
        self.scope.cancel()
        await self.changes.until(lambda: self.is_closed)


class Links:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._links: dict[str, Link] = {}
        self._numbers = itertools.count(1)

    async def open(self, worker: Peer) -> Link | None:
        """None if the worker cannot be reached just now, and `OutOfDescriptors` if no worker can.

        A link is kept for as long as its worker lives.
        """
        link = self._links.get(worker.id)
        if link is None:
            link = self._links[worker.id] = Link(self._client, worker, next(self._numbers))
            self._client.loop.spawn(self._carry, link)
        await link.changes.until(lambda: link.is_open or link.is_closed)
        if link.shortage:
            raise OutOfDescriptors(*link.shortage.args)
        return None if link.is_closed else link

    async def _carry(self, link: Link) -> None:
        assert link.worker.call_address is not None
        with link.scope, contextlib.suppress(ChannelClosed):
            try:
                await self._client.network.carry(link.worker.call_address, link)
            except OutOfDescriptors as shortage:
                link.shortage = shortage.with_traceback(None)
        del self._links[link.worker.id]
        link.is_open, link.is_closed = False, True
        link.changes.notify()
        if link.in_flight:  # a reply that lends refs may have been lost, or be still to come
            await link.changes.until(lambda: not link.open_loans)
            write_off = m.WriteOffLoans(self._client.peer.id, link.number)
            await self._client.directory.tell_peer(link.worker, write_off)
