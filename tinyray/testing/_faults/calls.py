"""Rules on the application's own calls, and the listener at which workers ask about them."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable

import trio

from tinyray._process import procfs, syscalls
from tinyray._wire.messages.faults import AwaitCallRelease, CallHold, JudgeCall
from tinyray._wire.rpc import Handlers, serve
from tinyray._wire.sockets import SocketTransport
from tinyray.testing._faults.rules import Leg, Rule, RuleBook

_numbers = itertools.count()


class CallRule(Rule):
    """It holds a call for `seconds`, or with None crashes the call's worker."""

    def __init__(
        self,
        book: RuleBook,
        action: str,
        name: str,
        actor_id: str | None,
        leg: Leg,
        times: float,
        seconds: float | None,
    ) -> None:
        super().__init__(book, f"{action} {name}" if seconds is None else f"{action} {name} {leg}")
        self._number = next(_numbers)
        self._name = name
        self._actor_id = actor_id
        self._leg = leg
        self._times = times
        self._seconds = seconds

    def _matches(self, call: JudgeCall) -> bool:
        return (
            self._name in call.names
            and self._leg == call.leg
            and self._actor_id in (None, call.actor_id)
            and self.hits < self._times
            and self._number not in call.passed
        )


class CallJudge:
    """Tells workers whether a rule acts on a call. Make it on the cluster's thread.

    A one-byte file says whether any rule can still act, so that workers need not ask when none can.
    """

    def __init__(self, book: RuleBook, kill: Callable[[int], None]) -> None:
        self._book = book
        self._kill = kill
        self._flag = flag = syscalls.memfd_create("tinyray-call-rules")
        book.loop.defer(lambda: os.close(flag))
        book.on_change = self._update_flag
        self._update_flag()
        listener = SocketTransport(book.loop).listen()
        handlers: Handlers = {JudgeCall: self._judge, AwaitCallRelease: self._await_release}
        book.loop.spawn(serve, listener, handlers)
        self.contact = listener.address, procfs.path_of(flag, os.getpid())

    def _rules(self) -> list[CallRule]:
        return [rule for rule in self._book.rules if isinstance(rule, CallRule)]

    def _update_flag(self) -> None:
        os.pwrite(self._flag, bytes([any(rule.hits < rule._times for rule in self._rules())]), 0)

    async def _judge(self, call: JudgeCall) -> CallHold | None:
        if (rule := next((rule for rule in self._rules() if rule._matches(call)), None)) is None:
            return None
        if rule._seconds is None:
            self._kill(call.pid)
        rule.hits += 1
        self._book.note(f"{rule._text}, pid {call.pid}")
        self._update_flag()
        self._book.changes.notify()
        if rule._seconds is None:
            await trio.sleep_forever()  # until the worker's connection ends
        return CallHold(rule._number, rule._seconds)

    async def _await_release(self, request: AwaitCallRelease) -> None:
        with trio.move_on_after(request.hold.seconds):
            await self._book.changes.until(lambda: all(r._number != request.hold.rule for r in self._rules()))
