"""The one lock around a client's state."""

import gc
import signal
import threading
from _signal import getsignal as _get_handler  # type: ignore[import-not-found]
from _signal import signal as _set_handler  # the public wrappers cost ten times as much
from threading import get_ident
from types import FrameType
from typing import Any

_SIGINT = int(signal.SIGINT)


class Guard:
    """While it is held, none of the user's code can cut in: Ctrl-C waits, and so does the collector.

    Users' threads read sockets and update state themselves. A KeyboardInterrupt halfway would lose
    replies, and a `__del__` that calls tinyray would deadlock.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._main_thread = threading.main_thread().ident
        self._usual_handler: Any = None
        self._interrupted = False
        self._was_collecting = False
        self._defer = self._note_interrupt

    def _note_interrupt(self, number: int, frame: FrameType | None) -> None:
        self._interrupted = True

    def __enter__(self) -> None:
        if get_ident() == self._main_thread and callable(_get_handler(_SIGINT)):
            self._usual_handler = _set_handler(_SIGINT, self._defer)
        self._lock.acquire()
        self._was_collecting = gc.isenabled()
        if self._was_collecting:  # or it could undo another thread's `enable` for good
            gc.disable()

    def __exit__(self, *_: object) -> None:
        was_collecting = self._was_collecting
        self._lock.release()
        if was_collecting:
            gc.enable()
        if self._usual_handler is not None and get_ident() == self._main_thread:
            handler, self._usual_handler = self._usual_handler, None
            _set_handler(_SIGINT, handler)
            if self._interrupted:
                self._interrupted = False
                handler(_SIGINT, None)
