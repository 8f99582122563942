"""What a worker says about itself, besides what a driver does. It is imported when somebody first asks."""

from __future__ import annotations

from typing import Any

from tinyray._core_worker import report as as_owner
from tinyray._core_worker.parts import Parts
from tinyray._core_worker.task_report import task_row
from tinyray._model.resources import Demand
from tinyray._wire import messages as m
from tinyray._worker.inbox import Call, Inbox


def report(core: Parts, inbox: Inbox, actor_id: str | None, request: m.Inspect) -> dict[str, Any]:
    def describe(call: Call) -> m.Row:
        subject = bytes.fromhex(actor_id) if actor_id else Demand(call.terms.shape if call.terms else ())
        identity = (call.task_id, call.attempt, call.spec, subject)
        row = task_row(call.caller.peer, core.me.job.origin, *identity, "RUNNING", core.me.peer)
        return row | {"start_time_ms": 1000 * call.started_at or None}

    return as_owner.report(core, request) | {"running": list(map(describe, inbox.running.copy().values()))}
