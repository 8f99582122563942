"""A thread for work that may block, such as users' callbacks, which the trio thread must never run."""

import logging
import queue
import threading
from collections.abc import Callable

_LAST_WORK_SECONDS = 2

logger = logging.getLogger("tinyray")


class Courier:
    """It starts on first use. Unlike trio's threads, it is gone when it has been closed."""

    def __init__(self, name: str) -> None:
        self._work: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._starting = threading.Lock()

    def start(self) -> None:
        with self._starting:
            if self._thread.ident is None:
                self._thread.start()

    def hand(self, work: Callable[[], object]) -> None:
        self._work.put(work)

    def close(self) -> None:
        self._work.put(None)
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(_LAST_WORK_SECONDS)

    def _run(self) -> None:
        while work := self._work.get():
            try:
                work()
            except Exception:
                logger.exception("a callback on %s raised", self._thread.name)
            del work
