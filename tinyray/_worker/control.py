"""Answers the messages that a worker gets from its raylet and its callers, while the user's code runs."""

from __future__ import annotations

from typing import Protocol

from tinyray._core_worker.client import Client
from tinyray._wire import messages as m
from tinyray._wire.rpc import Handlers
from tinyray._wire.waits import SharedChanges
from tinyray._worker.execution import borrowed_in
from tinyray._worker.inbox import Inbox


class Runner(Protocol):
    """Whatever runs the user's code. Neither method may block."""

    def construct(self, request: m.ConstructActor) -> None:
        """Run the constructor, then call `Control.constructed`."""

    def exit(self) -> None:
        """Finish the calls that are running, run the exit hooks, and end the process."""


class Control:
    def __init__(self, client: Client, inbox: Inbox, runner: Runner) -> None:
        self._client = client
        self._inbox = inbox
        self._runner = runner
        self._changes = SharedChanges(client.loop)
        self._actor_id: str | None = None
        self._construction: tuple[str | None] | None = None

    def handlers(self) -> Handlers:
        return {
            **self._client.handlers(),
            m.ConstructActor: self._construct,
            m.KillActor: lambda _: self._runner.exit(),
            m.Inspect: self._report,
            m.CancelTask: self._inbox.cancel,
            m.OfferRetirement: lambda _: not (self._inbox.running or self._client.is_needed),
        }

    def constructed(self, traceback: str | None) -> None:
        self._construction = (traceback,)
        self._changes.notify()

    async def announce_exit(self) -> None:
        """So that the raylet arms the deadline, and the exit is not taken for a crash."""
        await self._client.directory.tell_node(self._client.node.ref, m.AnnounceExit(self._client.peer.id))

    def _report(self, request: m.Inspect) -> m.Row:
        from tinyray._worker.report import report

        is_constructing = self._actor_id is not None and self._construction is None
        return report(self._client, self._inbox, self._actor_id, request) | {
            "is_constructing": is_constructing
        }

    async def _construct(self, request: m.ConstructActor) -> str | None:
        if not self._actor_id:
            self._actor_id = request.spec.id
            self._runner.construct(request)
        await self._changes.until(lambda: self._construction)
        assert self._construction is not None
        await self._client.borrowing.record(
            borrowed_in(request.arguments.values, request.arguments.dependencies)
        )
        return self._construction[0]
