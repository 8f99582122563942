"""Simulated hosts and processes."""

from __future__ import annotations

import signal
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import trio

from tinyray._model.claims import Claims
from tinyray._raylet.launching import Exit
from tinyray._simulator.history import History
from tinyray._simulator.timeline import Timeline
from tinyray._wire.loop import Loop, open_loop
from tinyray._wire.waits import Changes

REAPING_SECONDS = 0.002


@dataclass(eq=False)
class Host:
    name: str
    is_up: bool = True
    is_cut_off: bool = False
    processes: dict[Process, None] = field(default_factory=dict)


class Process:
    """While it is frozen it runs no user's code, and nothing reaches it or leaves it. Its timers go on."""

    def __init__(
        self,
        history: History,
        timeline: Timeline,
        on_thaw: Callable[[], None],
        host: Host,
        name: str,
        pid: int,
    ) -> None:
        self.host = host
        self.name = name
        self.pid = pid
        self.status: Exit | None = None
        self.is_frozen = False
        self.changes = Changes()
        self.claims = Claims(self._seek)
        self.open_files: dict[Callable[[], None], None] = {}  # how to close each
        self._history = history
        self._timeline = timeline
        self._on_thaw = on_thaw
        self._offset = 0
        self._scope = trio.CancelScope()
        host.processes[self] = None

    def __str__(self) -> str:
        return self.name

    @property
    def is_alive(self) -> bool:
        return self.status is None

    async def run(self, main: Callable[[Loop], Awaitable[object]]) -> None:
        try:
            with self._scope:
                async with open_loop() as loop:
                    await main(loop)
        except* Exception as error:  # even beside the cancel that ends a failed run
            self._history.crashed(self.name, error)
        self.end(Exit(0, None, killed=False), "exits")

    def end(self, status: Exit, how: str) -> None:
        if self.is_alive:
            self._history.note(self, how)
            self.status = status
            del self.host.processes[self]
            for close in list(self.open_files):
                close()
            self._scope.cancel()
            self.thaw()

    def crash(self) -> None:
        self.end(Exit(None, signal.SIGSEGV, killed=False), "crashes")

    def freeze(self) -> None:
        self._history.note(self, "hangs")
        self.is_frozen = self.is_alive

    def thaw(self) -> None:
        self.changes.notify()
        if self.is_frozen:
            self._history.note(self, "no longer hangs")
            self.is_frozen = False
            self._on_thaw()

    async def scheduled(self) -> None:
        """Return when the user's code may go on."""
        await self.changes.until(lambda: self.is_alive and not self.is_frozen)

    # What a raylet asks of a worker's process.

    def kill_after(self, seconds: float) -> None:
        killed = Exit(None, signal.SIGKILL, killed=True)
        self._timeline.after(seconds, lambda: self.end(killed, "gets SIGKILL"))

    async def wait(self) -> Exit:
        while self.status is None:
            await self.changes.next()
        await self._timeline.sleep(REAPING_SECONDS)
        return self.status

    def close(self) -> None:
        """There is no descriptor to close."""

    def _seek(self, distance: int, whence: int) -> int:
        self._offset += distance
        return self._offset
