"""Tasks. Each attempt runs in a simulated process of its own, on a copy of its function."""

from __future__ import annotations

import functools
from collections.abc import Callable

from tinyray._model.death import Death
from tinyray._model.resources import to_quantities
from tinyray._worker.runner import exit_request_in
from tinyray.exceptions import TaskUnschedulableError, WorkerCrashedError
from tinyray.testing._explore.activities import Process
from tinyray.testing._explore.calls import Calls
from tinyray.testing._explore.nodes import Nodes
from tinyray.testing._explore.scheduler import Scheduler
from tinyray.testing._explore.time_limits import TimeLimits
from tinyray.testing._explore.work import Call, Outcome, Work, current_call


def start_blocked_by(work: Work) -> str:
    if not work.arguments.are_ready():
        return f"its argument {work.arguments.awaited[-1].label}"
    return f"the resources {to_quantities(work.demand.shape)}"


def exit_code(request: SystemExit) -> int:
    return request.code if isinstance(request.code, int) else int(request.code is not None)


class Tasks:
    def __init__(
        self,
        scheduler: Scheduler,
        nodes: Nodes,
        calls: Calls,
        limits: TimeLimits,
        end_process: Callable[[Process], None],
    ) -> None:
        self._limits = limits
        self._scheduler = scheduler
        self._nodes = nodes
        self._calls = calls
        self._end_process = end_process

    def enqueue(self, call: Call) -> None:
        if call.demand.is_pinned and not call.demand.nodes:
            self._calls.fail(
                call, TaskUnschedulableError(f"{call.name} is pinned to a node where it cannot run")
            )
            return
        key = hash((call.key, call.attempt))
        process = call.process = self._scheduler.new_process(call.label, key, call.variables)
        process.work, process.on_exit = call, functools.partial(self._on_exit, call, process)
        call.is_started, call.wait = False, None
        call.activity = activity = self._scheduler.add_thread(
            process,
            functools.partial(self._run, call, process),
            lambda: call.arguments.are_ready() and self._nodes.find_room(call.demand),
            key,
        )
        activity.group = call.key
        activity.pool, activity.waits_for = self._scheduler.task_threads, lambda: start_blocked_by(call)
        self._scheduler.defer_if_crowded(activity)

    def _run(self, call: Call, process: Process) -> None:
        scheduler, calls = self._scheduler, self._calls
        current_call.set(call)
        calls.take_room(call)
        call.is_started = True
        scheduler.note(f"{call.label} starts" + " again" * bool(call.attempt))
        calls.maybe_crash("before its first line")
        self._limits.start(call, functools.partial(self._kill_overdue, call, process))
        outcome = self._limits.finish(call, self._attempt(call, process))
        calls.checkpoint("after its last line, before its result is delivered")
        process.work = None
        self._finish(call, outcome)

    def _kill_overdue(self, call: Call, process: Process, outcome: Outcome) -> None:
        self._end_process(process)
        self._finish(call, outcome)

    def _finish(self, call: Call, outcome: Outcome) -> None:
        self._calls.free_room(call)
        self._scheduler.note(f"{call.label} {outcome.text}")
        if outcome.is_retried and call.use_retry():
            self.enqueue(call)
        else:
            self._calls.settle(call, outcome.result)

    def _attempt(self, call: Call, process: Process) -> Outcome:
        activity = self._scheduler.current
        try:
            try:
                call.interrupt = lambda: self._scheduler.interrupt(activity, KeyboardInterrupt())
                return self._calls.run(call, lambda: call.code.load(process))
            finally:
                call.interrupt = activity.interrupt = None
        except BaseException as error:
            if request := exit_request_in(error):
                self._scheduler.check_thread()
                self._scheduler.note(f"{call.label} ends its process")
                self._on_exit(call, process, exit_code(request), None)
                self._scheduler.stop_if_dead()
            return self._calls.raised(call, error)

    def _on_exit(self, call: Call, process: Process, code: int | None, signal: int | None) -> None:
        self._end_process(process)
        if call.process is process and not call.is_settled:
            self._calls.free_room(call)
            if call.use_retry():
                self.enqueue(call)
            else:
                death = Death("crashed", exit_code=code, signal=signal)
                self._calls.fail(call, WorkerCrashedError(f"the worker of {call.name} died: {death}"))

    def abort(self, call: Call, error: BaseException) -> None:
        """Take its worker away, if it has one."""
        assert call.process is not None
        self._calls.free_room(call)
        self._calls.fail(call, error, is_quiet=True)
        self._end_process(call.process)
