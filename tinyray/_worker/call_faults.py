"""A worker of a test's `Cluster`, whose calls obey `cluster.faults`. No other worker imports this.

The cluster keeps one shared byte set while it has a rule on calls. Only then does a call ask it what to do.
"""

from __future__ import annotations

import contextlib
import mmap
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from random import Random

from tinyray._core_worker.core_worker import CoreWorker
from tinyray._core_worker.parts import Parts
from tinyray._core_worker.ref import Ref
from tinyray._model.claims import Claims
from tinyray._wire import messages as m
from tinyray._wire import rpc
from tinyray._wire.messages.faults import AwaitCallRelease, CallHold, JudgeCall
from tinyray._wire.sockets import SocketTransport
from tinyray._worker.inbox import Call, Caller, Inbox, Results
from tinyray._worker.runner import MainThread

_CANCEL_CHECK_SECONDS = 0.02


class _Rules:
    def __init__(self, core: Parts, address: str, flag_path: str) -> None:
        with open(flag_path, "rb") as file:
            self.flag = mmap.mmap(file.fileno(), 1, access=mmap.ACCESS_READ)
        self._core = core
        self._address = address
        self._caller = rpc.Caller(core.loop, SocketTransport(core.loop), Random())

    def question(self, call: Call | None, leg: str) -> JudgeCall:
        """With no `call`, the question is about the constructor."""
        me = self._core.me
        names = [call.spec.name] if call else []  # which `options(name=...)` may have changed
        if me.actor:
            names.append(f"{me.actor[0].class_name}.{call.spec.target if call else '__init__'!s}")
        elif call:
            names.append(call.spec.full_name.rpartition(".")[2])
        return JudgeCall(tuple(names), leg, me.peer.pid, me.actor and me.actor[0].id, ())

    async def judge(self, question: JudgeCall) -> CallHold | None:
        """This needs no deadline: the workers end with the cluster's process."""
        return await self._caller.call(self._address, question)

    async def wait_out(self, hold: CallHold) -> None:
        await self._caller.call(self._address, AwaitCallRelease(hold))

    async def pass_all(self, question: JudgeCall) -> None:
        while hold := await self.judge(question):
            await self.wait_out(hold)
            question = question.replace(passed=(*question.passed, hold.rule))


class _FaultyInbox(Inbox):
    """An actor's call is held as if it were still on its way, so the actor serves other calls meanwhile."""

    def set_up(self, main: MainThread, rules: _Rules) -> None:
        self.main, self.rules = main, rules
        self._order = threading.Lock()
        self._behind: dict[tuple[Caller, str], list[Call]] = {}  # a sync actor keeps each caller's order
        self._passed: dict[Call, tuple[int, ...]] = {}  # for each held call, the rules that have held it
        self._held_replies: dict[Call, tuple[JudgeCall, CallHold]] = {}

    def take(self, queue: deque[Call] | None = None) -> Call | None:
        if not (self.rules.flag[0] or self._passed) or not self._core.me.actor:
            return super().take(queue)
        queue = self.queue if queue is None else queue
        while call := self._next_in(queue):
            if not self._is_held(call, queue) and super().take(deque([call])):
                return call
        return None

    def _next_in(self, queue: deque[Call]) -> Call | None:
        with self._order, contextlib.suppress(IndexError):
            while True:
                call = queue.popleft()
                if (behind := self._behind.get((call.caller, call.spec.concurrency_group))) is None:
                    return call
                behind.append(call)
        return None

    def _is_held(self, call: Call, queue: deque[Call]) -> bool:
        passed = self._passed.pop(call, ())
        if call.caller.is_gone or call.task_id in self._cancelled:
            return False
        question = self.rules.question(call, "request").replace(passed=passed)
        if (hold := self._core.loop.run(self.rules.judge, question)) is None:
            return False
        key = call.caller, call.spec.concurrency_group

        async def put_back() -> None:
            await self.rules.wait_out(hold)
            with self._order:
                queue.extendleft(reversed([call, *self._behind.pop(key, ())]))
            self.main.wake()

        with self._order:
            self._passed[call] = (*passed, hold.rule)
            if self._keeps_order(call):
                self._behind[key] = []
        self._core.loop.spawn(put_back)
        return True

    def _keeps_order(self, call: Call) -> bool:
        assert self._core.me.actor
        spec = self._core.me.actor[0]
        limit = dict(spec.concurrency_groups).get(call.spec.concurrency_group, spec.max_concurrency)
        return limit == 1

    def answer(
        self, call: Call, results: Results, flags: int = 0, seconds: float = 0, refs: Sequence[Ref] = ()
    ) -> None:
        if self.rules.flag[0] and not (call.cancelled or call.task_id in self._cancelled):
            question = self.rules.question(call, "reply")
            if hold := self._core.loop.run(self.rules.judge, question):
                call.thread = 0  # or the deadlock finder would take the thread's later waits for this call's
                self._held_replies[call] = question, hold
        super().answer(call, results, flags, seconds, refs)

    def _reply(self, call: Call, results: Results, flags: int, seconds: float, refs: Sequence[Ref]) -> None:
        async def reply_when_released(question: JudgeCall, hold: CallHold) -> None:
            await self.rules.wait_out(hold)
            await self.rules.pass_all(question.replace(passed=(hold.rule,)))
            self._reply(call, results, flags, seconds, refs)

        if self._held_replies and (held := self._held_replies.pop(call, None)):
            self._core.loop.spawn(reply_when_released, *held)
        else:
            super()._reply(call, results, flags, seconds, refs)


class FaultyMainThread(MainThread):
    """A task or a constructor is held in its worker, as if it were slow to begin."""

    inbox: _FaultyInbox
    inbox_class = _FaultyInbox

    def __init__(self, core: CoreWorker, claims: Claims, *, address: str, flag_path: str) -> None:
        super().__init__(core, claims)
        self._rules = _Rules(core, address, flag_path)
        self.inbox.set_up(self, self._rules)

    def execute(self, call: Call) -> float:
        if self._rules.flag[0] and call.terms:
            self._hold_task(call)
        return super().execute(call)

    def _hold_task(self, call: Call) -> None:
        if call.cancelled:
            return
        asking = self.core.loop.submit(self._rules.pass_all, self._rules.question(call, "request"))
        while not asking.wait(_CANCEL_CHECK_SECONDS):
            if call.cancelled:
                asking.cancel()
                return
        asking.result()

    @contextlib.contextmanager
    def constructing(self, request: m.ConstructActor) -> Iterator[None]:
        with super().constructing(request):
            self._hold_constructor("request")
            yield
            self._hold_constructor("reply")

    def _hold_constructor(self, leg: str) -> None:
        if self._rules.flag[0]:
            self.core.loop.run(self._rules.pass_all, self._rules.question(None, leg))
