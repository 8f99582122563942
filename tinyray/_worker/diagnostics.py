"""Sets up all that shows what a worker process does: its output, its logging, its title and its debugger."""

from __future__ import annotations

import functools
import os
import sys

from tinyray._model.log_options import CAPTURE_RECORDS, CAPTURE_VARIABLE
from tinyray._process.title import Title
from tinyray._wire import messages as m
from tinyray._worker import breakpoint_hook, log_format
from tinyray._worker.output import Output
from tinyray._worker.runner import MainThread


def set_up(runner: MainThread, shared_fd: int) -> None:
    core, me = runner.core, runner.core.me
    running_call = core.scopes.running_call

    def label() -> str:
        if me.actor:
            return me.actor[0].class_name
        return call.spec.name if (call := running_call()) else "worker"

    def running() -> m.Row:
        found = log_format.context_of(core)
        return {
            "name": found["task_name"] or label(),
            "task_id": found["task_id"],
            "actor_id": found["actor_id"],
        }

    def tell(text: str) -> None:
        print(text, file=stderr)
        if not me.job.log_to_driver:
            core.loop.spawn(core.directory.tell_peer, me.job.driver, m.ShowWarning(text))

    output = Output(label)
    stderr = sys.stderr  # the task may have redirected it
    runner.show_title = Title().show
    runner.show_title(runner.idle_title)
    breakpoint_hook.install(runner.control.breakpoints, core.directory.gcs_address, running, tell)
    if me.job.log_format:
        log_format.apply(me.job.log_format, core)
    if capture := os.environ.get(CAPTURE_VARIABLE):
        me.await_output = functools.partial(output.await_shown, shared_fd)
    if capture == CAPTURE_RECORDS:
        from tinyray._worker.log_records import forward_records

        forward_records(core.loop, core.directory, me.peer, me.job.driver)
