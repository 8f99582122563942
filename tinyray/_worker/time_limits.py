"""The `timeout` option: a call that runs for too long is interrupted, and killed if it does not yield."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable

import trio

from tinyray._boundary import Deferred, commit
from tinyray._core_worker.parts import Parts
from tinyray._core_worker.task import timeout_failure
from tinyray._process.kill_timer import OVERDUE_SIGNAL, KillTimer
from tinyray._wire.calls import RETRYABLE
from tinyray._worker.execution import Outcome
from tinyray._worker.inbox import Call
from tinyray._worker.tracebacks import format_stack, stack_of


class TimeLimits:
    def __init__(self, core: Parts, interrupt: Callable[[Call], None]) -> None:
        """`interrupt` is called in a commit."""
        self.shared_fd: int | None = None  # without one, as in local mode, nothing is killed
        self._core = core
        self._interrupt = interrupt
        self._timer: KillTimer | None = None
        self._running: dict[Call, tuple[float, trio.CancelScope]] = {}
        self._stacks: dict[Call, str] = {}
        self._has_signal_handler = False

    def start(self, call: Call) -> None:
        deadline, scope = time.monotonic() + call.spec.timeout, trio.CancelScope()
        with commit:
            if self._timer is None and self.shared_fd is not None:
                self._timer = KillTimer(self.shared_fd)
            self._running[call] = deadline, scope
            self._set_timer()
            if (
                self._timer
                and self._core.scopes.only_call is call
                and threading.current_thread() is threading.main_thread()
            ):
                self._ask_for_signal(self._timer, deadline)
            self._core.loop.spawn(self._watch, call, deadline, scope)

    def finish(self, call: Call, outcome: Outcome | None) -> Outcome | None:
        with commit:
            if running := self._running.pop(call, None):
                self._set_timer()
                self._core.loop.call_soon(running[1].cancel)
            stack = self._stacks.pop(call, "")
        # Even if it has returned: its children were cancelled, so its result may be incomplete.
        if outcome and call.timed_out and not call.cancelled:
            return (
                timeout_failure(call.spec, f"was interrupted here:\n{stack}"),
                RETRYABLE * call.spec.retry_timeouts,
                (),
            )
        return outcome

    def _set_timer(self) -> None:
        if self._timer and self._running:
            call = min(self._running, key=lambda call: self._running[call][0])
            self._timer.set(call.task_id.hex(), self._running[call][0] + self._core.me.settings.kill_timeout)
        elif self._timer:
            self._timer.clear()

    def _ask_for_signal(self, timer: KillTimer, deadline: float) -> None:
        """C code such as `re` can keep the GIL from `_watch`, and yet still run signal handlers."""
        if not self._has_signal_handler:
            self._has_signal_handler = True
            signal.signal(OVERDUE_SIGNAL, Deferred(self._on_signal))
        timer.signal_at(deadline)

    def _on_signal(self, *_: object) -> None:
        for call, (deadline, _scope) in list(self._running.items()):
            if deadline <= time.monotonic():
                self._expire(call)

    async def _watch(self, call: Call, deadline: float, scope: trio.CancelScope) -> None:
        with scope:
            await trio.sleep(max(0, deadline - time.monotonic()))
            self._expire(call)

    def _expire(self, call: Call) -> None:
        with commit:
            if call in self._running and not call.timed_out:
                self._stacks[call] = format_stack(stack_of(call.thread, call.coroutine))
                call.timed_out = True
                self._interrupt(call)
