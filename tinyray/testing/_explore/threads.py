"""The real threads on which a run's code runs, one at a time."""

from __future__ import annotations

import _thread
import ctypes
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

_MOST_UNWINDS = 1000
_UNWIND_SECONDS = 5


class RunOver(BaseException):
    """Unwinds the threads that are left when a run has ended."""


class _Local(threading.local):
    scheduler: Any = None  # set on a run's own threads
    thread: Thread


local = _Local()


class Thread:
    """It runs only when `turn` has been released for it."""

    def __init__(self, main: Callable[[Thread], None]) -> None:
        self.turn, self._done = _thread.allocate_lock(), _thread.allocate_lock()
        self.turn.acquire()
        self._done.acquire()
        self._unwinds = 0
        outer, local.scheduler = local.scheduler, None  # starting it takes real locks
        try:
            self.real = threading.Thread(target=self._run, args=(main,), name="tinyray-explore", daemon=True)
            self.real.start()
        finally:
            local.scheduler = outer

    def _run(self, main: Callable[[Thread], None]) -> None:
        local.thread = self
        self.turn.acquire()
        try:
            main(self)
        finally:
            self._done.release()

    @property
    def frame(self) -> FrameType | None:
        return sys._current_frames().get(self.real.ident or 0)

    def unwind(self) -> NoReturn:
        self._unwinds += 1
        if self._unwinds > _MOST_UNWINDS:  # its code catches everything, so block it for good
            self._done.release()
            self.turn.acquire()
        raise RunOver

    def finish(self) -> None:
        if self.turn.locked():
            self.turn.release()
        self._done.acquire(timeout=_UNWIND_SECONDS)

    def interrupt(self) -> None:
        """It unwinds as soon as it runs Python code."""
        ident = ctypes.c_ulong(self.real.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(RunOver))
