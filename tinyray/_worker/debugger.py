"""pdb for a `breakpoint()` in a worker. It is imported at the first one."""

from __future__ import annotations

import dis
import os
import pdb
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from tinyray._wire.messages import Row
from tinyray._worker.breakpoints import Breakpoints

Announce = Callable[[Row], None]

_OUR_FOLDER = os.path.dirname(os.path.abspath(__file__)) + os.sep
_NOT_THE_USERS = ("tinyray.*", "asyncio.*", "trio.*")


class _Interrupted(BaseException):
    """Carries a cancel's `KeyboardInterrupt` past pdb, which would take it for Ctrl-C at the prompt."""


class Debugger(pdb.Pdb):
    """It lasts until the call that stopped is continued with no breakpoints left, or has ended."""

    def __init__(self, breakpoints: Breakpoints, row: Row, announce: Announce, frame: FrameType) -> None:
        self._breakpoints = breakpoints
        self._stop = breakpoints.open(row | {"location": _location(frame)})
        self._announce: Announce | None = announce
        self._outermost = _outermost(frame)
        terminal: Any = self
        super().__init__(stdin=terminal, stdout=self._stop, skip=_NOT_THE_USERS, nosigint=True, readrc=False)  # type: ignore[arg-type]

    def readline(self) -> str:
        try:
            return self._stop.readline()
        except KeyboardInterrupt as interrupt:
            raise _Interrupted from interrupt

    def get_stack(self, frame: FrameType | None, traceback: Any) -> tuple[list[tuple[FrameType, int]], int]:
        """Leave out the worker's own frames above the user's code."""
        stack, index = super().get_stack(frame, traceback)
        start = next((n for n, entry in enumerate(stack[: index + 1]) if entry[0] is self._outermost), 0)
        return stack[start:], index - start

    def preloop(self) -> None:
        frame, line = self.stack[self.curindex]
        self._stop.row["location"] = _location(frame)
        self._stop.greeting = f"> {self.format_stack_entry((frame, line), chr(10) + '-> ')}\n{self.prompt}"
        if announce := self._announce:
            self._announce = None
            announce(self._stop.row)
        super().preloop()

    def trace_dispatch(self, frame: FrameType, event: str, argument: Any) -> Any:
        try:
            trace = super().trace_dispatch(frame, event, argument)
        except BaseException as error:
            self._detach()
            if isinstance(error, _Interrupted) and error.__cause__:
                raise error.__cause__ from None
            raise
        has_ended = event == "return" and frame is self._outermost and not _is_suspending(frame)
        if has_ended or sys.gettrace() is None:
            self._detach()
            return None
        return trace

    def _detach(self) -> None:
        """Clear the breakpoints, or the next task in this worker would stop at them."""
        self.clear_all_breaks()
        self.set_continue()
        self._breakpoints.close(self._stop)

    def stop_at(self, frame: FrameType) -> None:
        if isinstance(earlier := getattr(sys.gettrace(), "__self__", None), Debugger):
            sys.settrace(None)
            self._breakpoints.close(earlier._stop)
        self.set_trace(frame)


def _location(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _outermost(frame: FrameType) -> FrameType:
    """The outermost frame that belongs to the running call."""
    while frame.f_back and not frame.f_back.f_code.co_filename.startswith(_OUR_FOLDER):
        frame = frame.f_back
    return frame


def _is_suspending(frame: FrameType) -> bool:
    """To a trace function, a `yield` and an `await` are returns too."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] in ("YIELD_VALUE", "RESUME")
