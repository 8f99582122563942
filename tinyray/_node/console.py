"""Shows a driver its workers' output and log records, and the cluster's warnings."""

from __future__ import annotations

import contextlib
import functools
import logging
import math
import os
import sys
from collections.abc import Callable, Iterator

import trio

from tinyray._core_worker.threads import CallbackThread
from tinyray._model.lines import MarkedLines
from tinyray._model.log_options import CAPTURE_VARIABLE
from tinyray._model.recent import Recent
from tinyray._node.folding import LineFolder
from tinyray._wire import messages as m
from tinyray._wire.loop import Loop
from tinyray._wire.rpc import Handlers
from tinyray._wire.waits import Doorbell

logger = logging.getLogger("tinyray")

_FOLDING_VARIABLES = ("TINYRAY_DEDUP_LOGS", "RAY_DEDUP_LOGS")
_LONGEST_FOLDED = 16 << 10  # longer text is not folded, since looking at each line would cost too much
_EXPIRY_SECONDS = 0.5

Pause = Callable[[], contextlib.AbstractContextManager[object]]
_overlays: list[Pause] = []


@contextlib.contextmanager
def pausing_for_output(pause: Pause) -> Iterator[None]:
    """While a progress bar is on the terminal, output is written inside `pause`, which takes it off."""
    _overlays.append(pause)
    try:
        yield
    finally:
        _overlays.remove(pause)


class Console:
    """It writes from a thread of its own, since a full pipe or a paused terminal would stop the cluster."""

    def __init__(self, loop: Loop) -> None:
        self.thread = CallbackThread("tinyray-console")
        self._loop = loop
        self._shown: Recent[tuple[str, int], int] = Recent()
        self._records: Recent[tuple[str, int], None] = Recent()
        self._streams = {1: MarkedLines(), 2: MarkedLines()}
        self._folder = LineFolder()
        self._is_expiring = False
        self._folds = CAPTURE_VARIABLE not in os.environ and not any(
            os.environ.get(name, "").strip().lower() in ("0", "false") for name in _FOLDING_VARIABLES
        )
        loop.defer(self._finish)

    def handlers(self) -> Handlers:
        return {
            m.ShowOutput: self._show_output,
            m.ShowWarning: lambda request: self.warn(request.text),
            m.ShowRecord: self._show_record,
        }

    async def warn(self, text: str) -> None:
        self._end_lines()
        self._hand(lambda: logger.warning("%s", text))
        await self._written()

    async def _show_output(self, request: m.ShowOutput) -> None:
        worker_id, stream, now = request.worker_id, request.stream, trio.current_time()
        if request.sequence > self._shown.get((worker_id, stream), 0):
            self._shown[worker_id, stream] = request.sequence
            self._show_summaries(now)
            lines, parts = self._streams[stream], []
            for mark, text in request.pieces:
                keep = functools.partial(self._folder.admit, worker_id, stream, mark, now)
                folds = self._folds and len(text) <= _LONGEST_FOLDED
                parts.append(lines.add(worker_id, mark, text, keep if folds else None))
            if text := "".join(parts):
                self._write(3 - stream, self._streams[3 - stream].end())  # the two may share a terminal
                self._write(stream, text + (lines.end() if _overlays else ""))
            if self._folder.is_holding and not self._is_expiring:
                self._is_expiring = True
                self._loop.spawn(self._keep_expiring)
        await self._written()

    async def _show_record(self, request: m.ShowRecord) -> None:
        def handle() -> None:
            record = logging.makeLogRecord(request.fields)
            target = logging.getLogger(record.name)
            if request.has_own_level or target.isEnabledFor(record.levelno):
                target.handle(record)

        if (request.worker_id, request.sequence) not in self._records:
            self._records[request.worker_id, request.sequence] = None
            self._hand(handle)
        await self._written()

    async def _keep_expiring(self) -> None:
        while self._folder.is_holding:
            await trio.sleep(_EXPIRY_SECONDS)
            self._show_summaries(trio.current_time())
        self._is_expiring = False

    def _show_summaries(self, now: float) -> None:
        for stream, text in self._folder.expire(now):
            self._end_lines()
            self._write(stream, text)

    def _finish(self) -> None:
        self._end_lines()
        self._show_summaries(math.inf)

    def _end_lines(self) -> None:
        for stream, lines in self._streams.items():
            self._write(stream, lines.end())

    def _write(self, stream: int, text: str) -> None:
        def write() -> None:
            file = sys.stdout if stream == 1 else sys.stderr
            with contextlib.suppress(OSError, ValueError, AttributeError):  # closed, broken or absent
                encoding = getattr(file, "encoding", None) or "utf-8"
                file.write(text.encode(encoding, "backslashreplace").decode(encoding))
                file.flush()

        if text:
            self._hand(write)

    def _hand(self, work: Callable[[], None]) -> None:
        def run_without_overlay() -> None:
            pause: Pause = next(reversed(_overlays), contextlib.nullcontext)
            with pause():
                work()

        self.thread.hand(run_without_overlay)

    async def _written(self) -> None:
        done = Doorbell(self._loop)
        self.thread.hand(done.ring)
        await done.wait()
