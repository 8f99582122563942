"""The calls that a worker has been sent: which may start, which are cancelled, and how each is answered.

It runs none of the user's code and touches no socket, so a simulator can use it as it is.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence

from tinyray._core_worker.client import Client
from tinyray._core_worker.families import Family
from tinyray._core_worker.ref import Ref
from tinyray._core_worker.tasks import CANCELLED
from tinyray._model.claims import Claims
from tinyray._model.members import Peer
from tinyray._model.payloads import Dependencies, Failure, Payload, RefName
from tinyray._model.recent import Recent
from tinyray._model.specs import CallSpec, Supervisor
from tinyray._wire import calls
from tinyray._wire import messages as m
from tinyray._wire.calls import CALL, LeaseTerms
from tinyray._wire.codec import Frame
from tinyray._wire.transport import CallLink
from tinyray._wire.waits import Doorbell

_REMEMBERED_CANCELS = 100_000


class Call:
    __slots__ = (
        "arguments",
        "attempt",
        "borrowed",
        "caller",
        "cancelled",
        "code",
        "dependencies",
        "family",
        "interrupt",
        "spec",
        "started_at",
        "supervisor",
        "task_id",
        "terms",
        "ticket",
    )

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
        self.spec, self.code = caller.slots[slot]
        self.terms: LeaseTerms | None = caller.terms
        self.cancelled = False
        self.started_at: float  # from when it is taken
        self.family: Family | None = None
        self.borrowed: Sequence[RefName] = ()  # the refs that came in its arguments
        self.interrupt: Callable[[], None] | None = None  # while it can be interrupted


class Caller:
    """One incoming connection."""

    peer: Peer
    number: int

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
    def __init__(self, client: Client, claims: Claims, clock: Callable[[], float] = float) -> None:
        """`clock` dates calls for their callers' history. By default they have no date, and no history."""
        self.queue: deque[Call] = deque()
        self.running: dict[bytes, Call] = {}
        self.is_retired = False
        self._client = client
        self._claims = claims
        self._clock = clock
        self._cancelled: Recent[bytes, None] = Recent(_REMEMBERED_CANCELS)
        self._blocked_threads = 0
        self._news = Doorbell(client.loop)
        client.loop.spawn(self._report_to_raylet)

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
        self._news.ring()  # the raylet may have seen the claim, and be waiting for its task to end
        return False

    def answer(
        self,
        call: Call,
        results: Sequence[Payload] | Failure,
        flags: int = 0,
        seconds: float = 0,
        lent: Sequence[Ref] = (),
    ) -> None:
        """`lent` are the refs inside the results. The user's code must have let go of the arguments."""
        client = self._client
        loan = 0
        if call.family or lent:
            with client.guard:
                if call.family and client.families.outlives(call.task_id, call.family):
                    flags |= calls.HAS_DESCENDANTS
                if lent:
                    loan = client.ownership.lend(call.caller.peer, call.caller.number, list(lent))
        if call.terms and (not self._claims.finish(call.terms.generation) or self.is_retired):
            flags |= calls.LEASE_OVER
            self._news.ring()
        reply = (call.ticket, flags, results, seconds, loan, call.started_at)
        if call.borrowed and client.borrowing.unrecorded(call.borrowed):
            client.loop.spawn(self._reply_once_recorded, call, reply)
        else:
            self._reply(call, reply)

    async def _reply_once_recorded(self, call: Call, reply: Frame) -> None:
        """The reply makes the caller unpin the arguments, so their owners must first know of us."""
        await self._client.borrowing.record(call.borrowed)
        self._reply(call, reply)

    def _reply(self, call: Call, reply: Frame) -> None:
        call.caller.link.send(reply)
        if self.running.get(call.task_id) is call:
            self.running.pop(call.task_id, None)

    def cancel(self, request: m.CancelTask) -> bool:
        client = self._client
        self._cancelled[request.task_id] = None
        call = self.running.get(request.task_id)
        if call and call.cancelled:
            return True
        with client.guard:
            if call:
                call.cancelled = True
                if interrupt := call.interrupt:
                    client.families.of(call).is_stopping = request.recursive  # until the interrupt lands
                    interrupt()
            family = client.families.of_tasks.get(request.task_id)
            children = family.all_tasks() if family else []
        if family and request.recursive:
            client.canceller.mark(children, force=False)
            client.loop.spawn(client.canceller.end_members, family, children, "cancel")
        return call is not None

    def count_blocked(self, change: int) -> None:
        """The caller holds the client's guard."""
        self._blocked_threads += change
        self._news.ring()

    async def _report_to_raylet(self) -> None:
        client = self._client
        sequence = 0
        while True:
            await self._news.wait()
            sequence += 1
            report = m.ReportWorker(client.peer.id, sequence, self._blocked_threads > 0, self.is_retired)
            await client.directory.tell_node(client.node.ref, report)
