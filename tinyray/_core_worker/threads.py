"""Threads for work that the trio thread must not do. Each starts on first use, and is gone once closed."""

from __future__ import annotations

import _thread
import contextlib
import logging
import queue
import threading
import time
import weakref
from _thread import start_new_thread
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from tinyray._boundary import commit

T = TypeVar("T")

_LAST_WORK_SECONDS = 2
_BATCH_SECONDS = 0.002

logger = logging.getLogger("tinyray")


class _QueueThread(Generic[T]):
    def __init__(self, name: str) -> None:
        self._queue: queue.SimpleQueue[T | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._unused = threading.Lock()
        self._running = threading.Event()
        self._is_closed = False

    def start(self) -> None:
        """Through a throwaway thread, since `Thread.start` blocks and a commit must not."""
        if not self._unused.locked() and self._unused.acquire(blocking=False):
            with contextlib.suppress(RuntimeError):  # the interpreter is exiting
                is_patched = _thread.start_new_thread is not start_new_thread  # a Thread would be a greenlet
                start_new_thread(self._serve if is_patched else self._thread.start, ())

    def close(self, *, wait: bool = True) -> None:
        if self._is_closed:  # the lock below would now say that it had been started
            return
        self._is_closed = True
        self._queue.put(None)
        was_started = not self._unused.acquire(blocking=False) and wait
        if (
            was_started
            and self._thread.ident != threading.get_ident()
            and self._running.wait(_LAST_WORK_SECONDS)
            and self._thread.is_alive()
        ):
            self._thread.join(_LAST_WORK_SECONDS)

    def _serve(self) -> None:
        self._running.set()
        while (item := self._queue.get()) is not None:
            try:
                self._handle(item)
            except SystemExit:  # as from `exit_actor`; later callbacks still need this thread
                pass
            except BaseException:
                logger.exception("a callback on %s raised", self._thread.name)
            del item

    def _handle(self, item: T) -> None:
        raise NotImplementedError


class CallbackThread(_QueueThread[Callable[[], object]]):
    """For what may block, such as users' callbacks and writing to a terminal."""

    def hand(self, work: Callable[[], object]) -> None:
        self._queue.put(work)
        self.start()

    def _handle(self, item: Callable[[], object]) -> None:
        item()


class Finalizer(weakref.ref[Any]):
    """Its action is called with it, in a commit, soon after its object is gone. Somebody must hold it."""

    __slots__ = ("action",)
    action: Callable[[Any], object]


F = TypeVar("F", bound=Finalizer)


class Finalizers(_QueueThread[Finalizer]):
    """Python drops an exception that is raised in a weak reference's callback, be it Ctrl-C or a cancel.

    So ours is a C function, which runs no signal handler, and it only queues the finalizer.
    """

    def __init__(self) -> None:
        super().__init__("tinyray-finalizers")
        self.schedule: Callable[[Finalizer], None] = self._queue.put  # safe anywhere

    def watch(self, target: object, action: Callable[[F], object], kind: type[F]) -> F:
        finalizer = kind(target, self.schedule)
        finalizer.action = action
        self.start()
        return finalizer

    def run_due(self) -> None:
        """In a commit. Run the queued finalizers now, on this thread."""
        while not self._queue.empty():
            try:
                finalizer = self._queue.get_nowait()
            except queue.Empty:  # the thread took it
                return
            if finalizer is None:
                self._queue.put(None)
                return
            finalizer.action(finalizer)

    def _handle(self, item: Finalizer) -> None:
        with commit:
            item.action(item)
            self.run_due()
        if not self._is_closed:
            time.sleep(_BATCH_SECONDS)
