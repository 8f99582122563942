"""A raylet's handle on one child of the spawner: a worker or a template."""

from __future__ import annotations

import time
from collections.abc import Callable

from tinyray._process.spawner import KILL
from tinyray._raylet.launching import Exit
from tinyray._wire.waits import Changes


class Child:
    def __init__(self, order: Callable[..., None], key: int) -> None:
        self.key = key
        self._order = order
        self._exit: Exit | None = None
        self._changes = Changes()

    def kill_after(self, seconds: float) -> None:
        if self._exit is None:
            self._order((KILL, self.key, time.monotonic() + seconds), [])

    def exited(self, status: Exit) -> None:
        self._exit = status
        self._changes.notify()

    async def wait(self) -> Exit:
        while self._exit is None:
            await self._changes.next()
        return self._exit
