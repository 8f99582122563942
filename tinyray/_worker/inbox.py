"""The calls that a worker has been sent: which may start, which are cancelled, and how each is answered.

It runs none of the user's code and touches no socket, so a simulator can use it as it is.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import trio

from tinyray._boundary import commit
from tinyray._core_worker.parts import Parts
from tinyray._core_worker.ref import Ref
from tinyray._core_worker.scopes import TaskScope
from tinyray._core_worker.task import CANCELLED
from tinyray._model.claims import Claims
from tinyray._model.members import Peer
from tinyray._model.payloads import Dependencies, Failure, Payload, RefName
from tinyray._model.recent import Recent
from tinyray._model.specs import CallSpec, Supervisor
from tinyray._wire import calls
from tinyray._wire import messages as m
from tinyray._wire.calls import CALL, LeaseTerms
from tinyray._wire.codec import Frame
from tinyray._wire.directory import NodeDied
from tinyray._wire.transport import CallLink
from tinyray._wire.waits import Doorbell

Results = Sequence[Payload] | Failure

CHECK_NODE = 1 << 30  # among a reply's flags: its error is one that the death of this node could cause

_REMEMBERED_CANCELS = 100_000
_CHECK_NODE_SECONDS = 1


class Call:
    cancelled = False
    is_answered = False
    stops_children = False  # whatever it submits is cancelled at once
    was_interrupted = False  # its own frames have been given the cancel
    is_interruptible = False  # its thread is in the user's code
    timed_out = False
    thread = 0
    coroutine: Any = None
    asked_to_exit = False
    scope: TaskScope | None = None
    borrowed: Sequence[RefName] = ()  # the refs that came in its arguments
    unsent_keys: list[bytes] | None = None  # of stored objects that its caller has not been told of
    interrupt: Callable[[], None] | None = None  # while it can be interrupted
    started_at: float  # from when it is taken

    def __init__(self, caller: Caller, frame: Frame) -> None:
        self.ticket: int
        self.task_id: bytes
        self.attempt: int
        self.spec: CallSpec
        self.code: bytes  # of a task's function
        self.arguments: Payload
        self.dependencies: Dependencies
        _, self.ticket, slot, self.task_id, self.attempt, self.arguments, self.dependencies = frame[:7]
        self.supervisor: Supervisor | None = frame[7]
        self.caller = caller
        caller.last_ticket = self.ticket
        self.spec, self.code = caller.slots[slot]
        self.terms: LeaseTerms | None = caller.terms


class Caller:
    """One incoming connection."""

    peer: Peer
    number: int
    last_ticket = -1

    def __init__(self, inbox: Inbox, link: CallLink) -> None:
        self.link = link
        self.slots: dict[int, tuple[CallSpec, bytes]] = {}
        self.terms: LeaseTerms | None = None
        self.is_gone = False
        self.is_slow = False
        self._inbox = inbox
        self._codes: dict[bytes, bytes] = {}

    def on_end(self) -> None:
        """Calls that have not started go with their caller."""
        self.is_gone = True

    def on_frames(self, frames: list[Frame]) -> None:
        for frame in frames:
            kind = frame[0]
            if kind == CALL:
                self._inbox.queue.append(Call(self, frame))
            elif kind == calls.SPEC:
                self.slots[frame[1]] = frame[2], self._codes.get(frame[2].target, b"")
            elif kind == calls.CODE and frame[2] is None:
                del self._codes[frame[1]]
            elif kind == calls.CODE:
                self._codes[frame[1]] = frame[2]
            elif kind == calls.LEASE:
                self.terms = frame[1]
            else:
                _, self.peer, self.number = frame


class Inbox:
    def __init__(self, core: Parts, claims: Claims, clock: Callable[[], float] = float) -> None:
        """`clock` dates calls for their callers' history. By default they have no date, and no history."""
        self.queue: deque[Call] = deque()
        self.queues = [self.queue]  # with those of concurrency groups
        self.running: dict[bytes, Call] = {}
        self.is_retired = False
        self._core = core
        self._claims = claims
        self._clock = clock
        self._cancelled: Recent[bytes, None] = Recent(_REMEMBERED_CANCELS)
        self.status_changed = Doorbell(core.loop)
        core.loop.spawn(self._report_to_raylet)

    def take(self, queue: deque[Call] | None = None) -> Call | None:
        """The next call that may start. It must be answered."""
        queue = self.queue if queue is None else queue
        while queue:
            try:
                call = queue.popleft()
            except IndexError:  # another of the actor's threads took it
                break
            if call.caller.is_gone:
                continue
            if call.terms and not self._claim(call.terms.generation):
                call.caller.link.send((call.ticket, calls.SKIPPED, (), 0, 0, 0))
                continue
            call.started_at = self._clock()
            # `cancel` does these two steps in the other order, so one of us sees the other.
            self.running[call.task_id] = call
            if self._cancelled and call.task_id in self._cancelled:
                self.answer(call, CANCELLED)
                continue
            return call
        return None

    def _claim(self, generation: int) -> bool:
        if self.is_retired or not self._claims.stands(generation):
            return False
        if self._claims.start(generation):
            return True
        self.status_changed.ring()  # the raylet may have seen the claim, and be waiting for its task to end
        return False

    def answer(
        self,
        call: Call,
        results: Results,
        flags: int = 0,
        seconds: float = 0,
        refs: Sequence[Ref] = (),
    ) -> None:
        """`refs` are those inside the results. The user's code must have let go of the arguments."""
        core = self._core
        if call.unsent_keys and not flags & calls.STORED:
            flags |= calls.UNSENT  # this worker may not live to free them
        if core.me.blocked:  # a wait that was interrupted, or that another thread is in
            core.me.blocked.clear()
            self.status_changed.ring()
        if call.terms and (not self._claims.finish(call.terms.generation) or self.is_retired):
            flags |= calls.LEASE_OVER
            self.status_changed.ring()
        if flags & CHECK_NODE or (call.borrowed and core.references.borrowing.unrecorded(call.borrowed)):
            core.loop.spawn(self._reply_later, call, results, flags, seconds, refs)
        else:
            self._reply(call, results, flags, seconds, refs)

    async def _reply_later(
        self, call: Call, results: Results, flags: int, seconds: float, refs: Sequence[Ref]
    ) -> None:
        core = self._core
        if flags & CHECK_NODE:
            with trio.move_on_after(_CHECK_NODE_SECONDS):
                nodes = (await core.directory.call_gcs(m.GetCluster())).nodes
                if all(node.ref != core.me.node.ref for node in nodes):
                    return  # the caller hears of the death too, and runs the task again
        # The reply makes the caller unpin the arguments, so their owners must first know of us.
        await core.references.borrowing.record(call.borrowed)
        self._reply(call, results, flags & ~CHECK_NODE, seconds, refs)

    def _reply(self, call: Call, results: Results, flags: int, seconds: float, refs: Sequence[Ref]) -> None:
        caller, core = call.caller, self._core
        call.is_answered, call.stops_children = True, False
        if call.scope or refs or commit.has_handlers:
            ended = (0, calls.DESCENDANTS_ENDED, call.task_id, 0, 0, 0)
            with commit:  # also for the sending, so that the end of its descendants cannot come first
                if call.scope and core.scopes.call_ended(
                    call.task_id, call.scope, lambda: caller.link.send(ended)
                ):
                    flags |= calls.HAS_DESCENDANTS
                number = core.references.pin_reply(caller.peer, caller.number, list(refs))
                caller.link.send((call.ticket, flags, results, seconds, number, call.started_at))
        else:
            caller.link.send((call.ticket, flags, results, seconds, 0, call.started_at))
        if self.running.get(call.task_id) is call:
            self.running.pop(call.task_id, None)

    def cancel(self, request: m.CancelTask) -> bool:
        self._cancelled[request.task_id] = None
        call = self.running.get(request.task_id)
        if call and call.cancelled:
            return True
        with commit:
            if call:
                call.cancelled = True
                if interrupt := call.interrupt:
                    call.stops_children = request.recursive  # until the call gets the interrupt
                    interrupt()
            if request.recursive:
                self.cancel_children(request.task_id)
        return call is not None

    def cancel_children(self, task_id: bytes) -> None:
        """In a commit."""
        core = self._core
        if scope := core.scopes.of_tasks.get(task_id):
            core.canceller.mark(children := scope.all_tasks(), force=False)
            core.loop.spawn(core.canceller.end_members, scope, children, "cancel")

    async def _report_to_raylet(self) -> None:
        me = self._core.me
        for sequence in itertools.count(1):
            await self.status_changed.wait()
            # Ask which of our leases are over, since a task sent under one can wait long to be refused.
            leases = self._core.links.leases_on_this_node()
            report = m.ReportWorker(me.peer.id, sequence, bool(me.blocked), self.is_retired, tuple(leases))
            with contextlib.suppress(NodeDied):
                for lease_id in await self._core.directory.call_node(me.node.ref, report):
                    with commit:
                        leases[lease_id].close(was_taken=True)
            leases.clear()
