"""The threads of this worker that have stopped at a `breakpoint()`, and how `tinyray debug` reaches them."""

from __future__ import annotations

import contextlib
import os
import queue

from tinyray._wire import messages as m
from tinyray._wire.loop import Loop
from tinyray._wire.waits import SharedChanges

_MOST_UNREAD = 1 << 20
_WAIT_STEP_SECONDS = 0.1  # an exception that another thread throws arrives only between waits


class Stop:
    """pdb's terminal. Its file methods run on the stopped thread, and `exchange` on the trio thread."""

    def __init__(self, loop: Loop, row: m.Row) -> None:
        self.row = row
        self.greeting = ""  # for a debugger that attaches
        self.is_over = False
        self._changes = SharedChanges(loop)
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._unread: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._unread_length = 0
        self._cut_write = ""  # the latest write, if it did not fit
        self._prompts = self._answers = 0
        self._session, self._sequence = "", 0
        self._reply: m.DebugReply | None = None

    def write(self, text: str) -> int:
        if kept := text[: _MOST_UNREAD - self._unread_length]:
            self._unread.put(kept)
            self._unread_length += len(kept)
        self._cut_write = text if len(kept) < len(text) else ""
        return len(text)

    def flush(self) -> None:
        """What is written goes out with the next prompt."""

    def readline(self) -> str:
        if self._cut_write:  # pdb's last write is its prompt, which must be shown
            self._unread.put(f"...\n{self._cut_write}")
        self._prompts += 1
        self._changes.notify()
        while True:
            with contextlib.suppress(queue.Empty):
                return self._lines.get(timeout=_WAIT_STEP_SECONDS)

    def end(self) -> None:
        self.is_over = True
        self._changes.notify()

    async def exchange(self, request: m.Debug) -> m.DebugReply:
        """Give pdb one line, and return its output. A debugger that attaches replaces the one before."""
        turn = request.session_id, request.sequence
        if request.sequence == 0 and request.session_id != self._session:
            self._session, self._sequence, self._reply = request.session_id, 0, None
        elif turn == (self._session, self._sequence + 1):
            self._sequence, self._reply = request.sequence, None
            self._answers += 1
            self._lines.put(request.line + "\n")
        self._changes.notify()
        await self._changes.until(
            lambda: self.is_over or self._prompts > self._answers or turn != (self._session, self._sequence)
        )
        if turn != (self._session, self._sequence):
            return m.DebugReply("Another debugger has attached.\n", "replaced")
        if self._reply is None:
            text = "".join(self._unread.get() for _ in range(self._unread.qsize()))
            self._unread_length = 0
            state: m.DebugState = "over" if self.is_over else "prompt"
            self._reply = m.DebugReply(text if request.sequence else self.greeting, state)
        return self._reply


class Breakpoints:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._stops: dict[str, Stop] = {}

    def open(self, row: m.Row) -> Stop:
        stop_id = os.urandom(4).hex()
        stop = self._stops[stop_id] = Stop(self._loop, row | {"breakpoint_id": stop_id})
        return stop

    def close(self, stop: Stop) -> None:
        stop.end()
        self._stops.pop(stop.row["breakpoint_id"], None)

    def rows(self) -> list[m.Row]:
        return [stop.row for stop in self._stops.copy().values()]

    async def exchange(self, request: m.Debug) -> m.DebugReply:
        stop = self._stops.get(request.breakpoint_id)
        return await stop.exchange(request) if stop else m.DebugReply("", "over")
