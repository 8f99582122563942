"""Shows a driver its workers' output and the cluster's warnings."""

from __future__ import annotations

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator

from tinyray._core_worker.courier import Courier
from tinyray._model.recent import Recent
from tinyray._wire import messages as m
from tinyray._wire.loop import Loop
from tinyray._wire.rpc import Handlers
from tinyray._wire.waits import Doorbell

logger = logging.getLogger("tinyray")

Pause = Callable[[], contextlib.AbstractContextManager[object]]
_overlays: list[Pause] = []


@contextlib.contextmanager
def overlaid(pause: Pause) -> Iterator[None]:
    """While a progress bar is on the terminal, output is written inside `pause`, which takes it off."""
    _overlays.append(pause)
    try:
        yield
    finally:
        _overlays.remove(pause)


class Console:
    """It writes from a thread of its own, since a full pipe or a paused terminal would stop the cluster."""

    def __init__(self, loop: Loop) -> None:
        self.courier = Courier("tinyray-console")
        self._loop = loop
        self._shown: Recent[tuple[str, int], int] = Recent()

    def handlers(self) -> Handlers:
        return {m.ShowOutput: self._show_output, m.ShowWarning: self._show_warning}

    async def _show_output(self, request: m.ShowOutput) -> None:
        def write() -> None:
            stream = sys.stdout if request.stream == 1 else sys.stderr
            with contextlib.suppress(OSError, ValueError, AttributeError):  # closed, broken or absent
                encoding = getattr(stream, "encoding", None) or "utf-8"
                stream.write(request.text.encode(encoding, "backslashreplace").decode(encoding))
                stream.flush()

        if request.sequence > self._shown.get((request.worker_id, request.stream), 0):
            self._shown[request.worker_id, request.stream] = request.sequence
            await self._on_courier(write)

    async def _show_warning(self, request: m.ShowWarning) -> None:
        await self._on_courier(lambda: logger.warning("%s", request.text))

    async def _on_courier(self, work: Callable[[], None]) -> None:
        def in_the_clear() -> None:
            pause: Pause = next(reversed(_overlays), contextlib.nullcontext)
            with pause():
                work()

        done = Doorbell(self._loop)
        self.courier.hand(in_the_clear)
        self.courier.hand(done.ring)
        await done.wait()
