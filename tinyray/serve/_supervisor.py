"""Keeps one named actor alive while it is wanted, and ends it when it is not.

Each has a task of its own, so that no proxy or replica can hold up another.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import tinyray
from tinyray.actor import ActorHandle
from tinyray.exceptions import ActorUnavailableError, ActorUnschedulableError, RayActorError, RayTaskError
from tinyray.serve._state import NAMESPACE
from tinyray.serve._status import Health
from tinyray.serve._waiting import Changes, spawn

CHECK_PERIOD_SECONDS = 0.5

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 5

logger = logging.getLogger("tinyray.serve")


class Misplaced(Exception):
    """The actor has to be made again elsewhere. It is no failure."""


class Supervisor(ABC):
    def __init__(self, name: str, is_wanted: Callable[[], bool], changes: Changes) -> None:
        self.name = name
        self.is_wanted = is_wanted
        self.actor: ActorHandle[Any] | None = None
        self.pid: int | None = None
        self.is_new = False  # this controller created the actor, and it has not been ready yet
        self.is_ready = False
        self.is_absent = False  # the actor is neither wanted nor there
        self.error: Exception | None = None  # the latest since it was last ready
        self.failures = 0
        self._changes = changes
        self.task = spawn(self._run())

    @property
    def health(self) -> Health:
        if not self.is_wanted():
            return "DRAINING"
        return "HEALTHY" if self.is_ready else "UNHEALTHY" if self.error else "STARTING"

    @property
    def message(self) -> str:
        return str(self.error or "")

    @abstractmethod
    def _create(self, **options: Any) -> ActorHandle[Any]: ...

    @abstractmethod
    async def _start(self, actor: ActorHandle[Any]) -> None: ...

    @abstractmethod
    async def _check(self, actor: ActorHandle[Any]) -> None:
        """Pause, and then raise unless it is healthy."""

    @abstractmethod
    async def _wind_down(self, actor: ActorHandle[Any]) -> None: ...

    async def _clean_up(self) -> None:  # noqa: B027
        """Release what `_create` made besides the actor, which has ended."""

    async def _run(self) -> None:
        while True:
            try:
                await self._supervise_one()
            except Exception as error:  # the head or its storage failed us, and the actor may still be there
                self._fail(error)
            self.actor = self.pid = None
            if self.failures:
                pause = min(_FIRST_PAUSE_SECONDS * 2 ** min(self.failures, 10), _LONGEST_PAUSE_SECONDS)
                was_wanted = self.is_wanted()
                await self._changes.until(lambda: was_wanted and not self.is_wanted(), pause)  # noqa: B023

    async def _supervise_one(self) -> None:
        """See one actor through to its end."""
        actor = await asyncio.to_thread(self._find)
        self.is_new = actor is None
        if actor is None and self.is_wanted():
            options = {"name": self.name, "namespace": NAMESPACE, "lifetime": "detached"}
            actor = await asyncio.to_thread(self._create, **options, get_if_exists=True)
        self.actor = actor
        if actor is not None and await self._monitor(actor) and await self._stop_gracefully(actor):
            await self._kill(actor)
        await self._clean_up()
        if not self.is_wanted():
            self.actor = self.pid = self.error = None
            self.is_absent, self.failures = True, 0
            self._changes.notify()
            await self._changes.until(self.is_wanted)
            self.is_absent = False

    def _find(self) -> ActorHandle[Any] | None:
        with contextlib.suppress(ValueError):
            return tinyray.get_actor(self.name, NAMESPACE)
        return None

    async def _monitor(self, actor: ActorHandle[Any]) -> bool:
        """Check it until it fails or is no longer wanted. Return whether it may still be alive."""
        if not self.is_wanted():
            return True
        checks = spawn(self._start_and_check(actor))
        checks.add_done_callback(lambda _: self._changes.notify())
        await self._changes.until(lambda: checks.done() or not self.is_wanted())
        checks.cancel()
        self.is_ready = False
        self._changes.notify()
        if not checks.done():
            return True
        if not isinstance(error := checks.result(), Misplaced):
            self._fail(error)
        return not _is_end(error)

    async def _start_and_check(self, actor: ActorHandle[Any]) -> Exception:
        try:
            await self._start(actor)
            self.is_ready, self.is_new, self.error, self.failures = True, False, None, 0
            self._changes.notify()
            while True:
                try:
                    await self._check(actor)
                except ActorUnavailableError as error:  # only a connection broke, unless the user raised it
                    if isinstance(error, RayTaskError):
                        raise
        except Exception as error:
            return error

    async def _stop_gracefully(self, actor: ActorHandle[Any]) -> bool:
        """Return whether it may still be alive."""
        try:
            await self._wind_down(actor)
        except Exception as error:
            self._log(error)
            return not _is_end(error)
        return True

    async def _kill(self, actor: ActorHandle[Any]) -> None:
        try:
            await asyncio.to_thread(tinyray.kill, actor)
            await actor.__ray_ready__.remote()  # which fails once the process, or its node, is gone
        except (RayActorError, ActorUnschedulableError):
            logger.info("%s was killed", self.name)

    def _fail(self, error: Exception) -> None:
        self._log(error)
        self.error = error
        self.failures += 1
        self._changes.notify()

    def _log(self, error: Exception) -> None:
        if _is_end(error):
            logger.info("%s has ended: %s: %s", self.name, type(error).__name__, error)
        else:
            logger.warning("%s failed: %s", self.name, error)


def _is_end(error: Exception) -> bool:
    """An error that user code raised can be of these classes too, and says nothing about this actor."""
    return isinstance(error, RayActorError | ActorUnschedulableError) and not isinstance(
        error, RayTaskError | ActorUnavailableError
    )
