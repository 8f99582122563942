"""The `timeout` option, in virtual time: a call is interrupted, and killed if it does not yield."""

from __future__ import annotations

import traceback
from collections.abc import Callable

from tinyray._worker.tracebacks import format_stack, stack_of
from tinyray.exceptions import TaskTimeoutError
from tinyray.testing._explore.objects import Failure
from tinyray.testing._explore.scheduler import Scheduler
from tinyray.testing._explore.trace import is_users
from tinyray.testing._explore.work import Call, Outcome


class TimeLimits:
    def __init__(self, scheduler: Scheduler, cancel_children: Callable[[Call], None]) -> None:
        self.kill_timeout = 5.0
        self._scheduler = scheduler
        self._cancel_children = cancel_children

    def start(self, call: Call, kill: Callable[[Outcome], object]) -> None:
        """The call's own code is about to run, in the current activity."""
        scheduler, activity = self._scheduler, self._scheduler.current
        call.overdue_at = None
        if not (seconds := call.options.get("timeout")):
            return

        def expire() -> None:
            assert activity.thread is not None
            if call.coroutine:
                stack = stack_of(0, call.coroutine)
            else:
                stack = traceback.extract_stack(activity.thread.frame)
            call.overdue_at = format_stack([frame for frame in stack if is_users(frame.filename)])
            scheduler.note(f"{call.label} runs past its timeout of {seconds:g} s")
            call.timer = scheduler.add_timer(activity.process, give_up, self.kill_timeout)
            self._cancel_children(call)
            if call.interrupt:
                call.interrupt()
            else:
                scheduler.interrupt(activity, KeyboardInterrupt())

        def give_up() -> None:
            scheduler.note(f"{call.label} does not yield, so its worker is killed")
            kill(_timed_out(call, "did not yield, so its worker was killed"))

        call.timer = scheduler.add_timer(activity.process, expire, seconds)

    def finish(self, call: Call, outcome: Outcome) -> Outcome:
        self._scheduler.remove(call.timer)
        if call.overdue_at is None or call.is_cancelled:
            return outcome
        return _timed_out(call, "was interrupted here")


def _timed_out(call: Call, fate: str) -> Outcome:
    text = (
        f"{call.name} ran past its timeout of {call.options['timeout']:g} s, and {fate}:\n{call.overdue_at}"
    )
    listed = call.options.get("retry_exceptions", False)
    is_retried = not isinstance(listed, bool) and issubclass(TaskTimeoutError, listed)
    return Outcome("fails with TaskTimeoutError", Failure(TaskTimeoutError(text)), is_retried)
