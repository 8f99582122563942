"""A family that is ended as a whole when its block ends, and that lets no failure go unseen."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import trio

from tinyray._core_worker.families import FailureWatch, Family
from tinyray._model.ids import new_id
from tinyray._model.payloads import Failure
from tinyray._model.specs import Supervisor
from tinyray._wire.waits import race

if TYPE_CHECKING:
    from tinyray._core_worker.client import Client


class Aborted(BaseException):
    """Unwinds the body of a nursery that has failed. No `except Exception` in the body stops it."""


class Nursery(Family):
    def __init__(self, client: Client) -> None:
        """The caller holds the guard."""
        self._id = new_id(client.random)
        super().__init__(client, Supervisor(client.peer, self._id))
        client.families.nurseries[self._id] = self
        self.outer: Nursery | None = client.families.nursery()
        self.body_ended = False
        self.body_failed = False
        self.timed_out = False
        self.woke_body = False  # it was aborted while its body still ran
        self.sleepers: dict[Callable[[], None], None] = {}  # how to wake each wait in the body
        self.reported: dict[str, bytes] = {}  # failures of descendants
        self._parent = client.families.current()
        if self._parent:
            self._parent.nurseries[self] = None
            self.is_stopping = self.woke_body = self.outer is not None and self.outer.is_stopping

    @property
    def failures(self) -> list[Failure]:
        return [Failure(data) for data in [*self.unfetched.values(), *self.reported.values()]]

    def on_unfetchable(self, watch: FailureWatch) -> None:
        self.changes.notify()

    def add_sleeper(self, wake: Callable[[], None]) -> None:
        self.sleepers[wake] = None
        if self.is_stopping:
            wake()

    def end_body(self, *, failed: bool) -> None:
        self.body_failed = self.body_failed or failed
        self.body_ended = True
        self.changes.notify()

    async def supervise(self, timeout: float | None) -> None:
        """Return when the body has ended and nothing that it started is left."""
        client = self.client
        try:
            with trio.move_on_after(math.inf if timeout is None else timeout) as clock:
                await race(self._end_normally, lambda: self.changes.until(self._has_failed))
            self.timed_out = clock.cancelled_caught
            if self.timed_out or self._has_failed():
                await self._abort()
                if self.woke_body:  # it may have started more actors meanwhile
                    await self.changes.until(lambda: self.body_ended)
                    await client.canceller.end(self, "abort")
        finally:
            with client.guard:
                del client.families.nurseries[self._id]
                if self._parent:
                    del self._parent.nurseries[self]

    def _has_failed(self) -> bool:
        unhandled = any(self.body_ended or watch() is None for watch in list(self.unfetched))
        return unhandled or self.body_failed or bool(self.reported)

    async def _end_normally(self) -> None:
        await self.changes.until(lambda: self.body_ended)
        await self.client.canceller.end(self, "await")
        if not self._has_failed():
            await self.client.canceller.end(self, "retire")

    async def _abort(self) -> None:
        with self.client.guard:
            self.client.network.catch_up()  # a failure that has already happened still counts
            self._stop()
        await self.client.canceller.end(self, "abort")

    def _stop(self) -> None:
        self.is_stopping = True
        self.woke_body = self.woke_body or not self.body_ended
        for wake in list(self.sleepers):
            wake()
        for inner in self.nurseries:
            assert isinstance(inner, Nursery)
            inner._stop()
