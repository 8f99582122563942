"""Answers the messages that a worker gets from its raylet and its callers, while the user's code runs."""

from __future__ import annotations

from typing import Protocol

import trio

from tinyray._core_worker.parts import Parts
from tinyray._core_worker.task_report import task_row
from tinyray._model.resources import Demand
from tinyray._wire import messages as m
from tinyray._wire.rpc import Handlers
from tinyray._wire.waits import SharedChanges
from tinyray._worker.breakpoints import Breakpoints
from tinyray._worker.execution import borrowed_in
from tinyray._worker.inbox import Call, Inbox

_HEAD_PATIENCE_SECONDS = 0.1


class Runner(Protocol):
    """Whatever runs the user's code. Neither method may block."""

    def construct(self, request: m.ConstructActor) -> None:
        """Run the constructor, then call `Control.constructed`."""

    def exit(self) -> None:
        """Finish the calls that are running, run the exit hooks, and end the process."""


class Control:
    def __init__(self, core: Parts, inbox: Inbox, runner: Runner) -> None:
        self.breakpoints = Breakpoints(core.loop)
        self._core = core
        self._inbox = inbox
        self._runner = runner
        self._changes = SharedChanges(core.loop)
        self._actor_id: str | None = None
        self._construction: tuple[str | None] | None = None

    def handlers(self) -> Handlers:
        return {
            **self._core.handlers(),
            m.ConstructActor: self._construct,
            m.KillActor: lambda _: self._runner.exit(),
            m.Debug: self.breakpoints.exchange,
            m.Inspect: self._report,
            m.CancelTask: self._inbox.cancel,
            m.OfferRetirement: lambda _: not (self._inbox.running or self._core.is_needed()),
        }

    def constructed(self, traceback: str | None) -> None:
        self._construction = (traceback,)
        self._changes.notify()

    async def announce_exit(self) -> None:
        """So that the raylet sets a deadline and counts no crash, and the GCS frees the actor's name."""
        me, directory = self._core.me, self._core.directory
        await directory.tell_node(me.node.ref, m.AnnounceExit(me.peer.id))
        if me.actor and me.actor[0].name is not None:
            with trio.move_on_after(_HEAD_PATIENCE_SECONDS):
                await directory.call_gcs(m.AnnounceExit(me.peer.id, me.actor[0].id))

    def _report(self, request: m.Inspect) -> m.Row:
        from tinyray._core_worker.report import report

        return report(self._core, request) | {
            "running": list(map(self._running_row, self._inbox.running.copy().values())),
            "is_constructing": self._actor_id is not None and self._construction is None,
            "breakpoints": self.breakpoints.rows(),
        }

    def _running_row(self, call: Call) -> m.Row:
        me, shape = self._core.me, call.terms.shape if call.terms else ()
        subject = bytes.fromhex(self._actor_id) if self._actor_id else Demand(shape)
        identity = (call.task_id, call.attempt, call.spec, subject)
        row = task_row(call.caller.peer, me.job.origin, *identity, "RUNNING", me.peer)
        return row | {"start_time_ms": 1000 * call.started_at or None}

    async def _construct(self, request: m.ConstructActor) -> str | None:
        if not self._actor_id:
            self._actor_id = request.spec.id
            self._runner.construct(request)
        await self._changes.until(lambda: self._construction)
        assert self._construction is not None
        await self._core.references.borrowing.record(
            borrowed_in(request.arguments.values, request.arguments.dependencies)
        )
        return self._construction[0]
