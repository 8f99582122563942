"""The one boundary between the user's code and ours.

Calls run on the user's threads, so signal handlers, cancels and finalizers land in the middle of them.
Each operation is therefore split in two kinds of step:

- A *user stage* pickles, copies or waits. It may be interrupted anywhere, so it changes no shared state.
  What it needs is first given an owner, whose clean-up does not need the interrupted frame to go on.
- A *commit*, `with commit:`, changes shared state. It is short and never blocks. It holds the process's one
  lock, and signal handlers wait until it is over.

The collector is left alone, so a finalizer can run inside a commit. If that calls tinyray, its work is
queued with `later`. What cannot be queued raises at once.
"""

from __future__ import annotations

import itertools
import operator
import os
import sys
import threading
import traceback
from _signal import getsignal as _get  # type: ignore[import-not-found]
from _signal import signal as _set  # the public wrappers cost ten times as much
from collections import deque
from collections.abc import Callable, Iterator
from signal import valid_signals
from threading import get_ident
from time import monotonic
from types import FrameType
from typing import Any

_SIGNALS = sorted(map(int, valid_signals()))
_FULL_LOOK_SECONDS = 0.001  # looking at every signal would take as long as a third of a call
_SPARE_FRAMES = 60  # more than any commit needs
_REENTERED = "this finalizer was run from inside tinyray, so it cannot wait for the cluster"

lock: Any = threading.RLock()  # code that no handler can reach may hold it without a commit
loop_threads: set[int] = set()  # those that run the runtime's own trio loops
_holds_lock: Callable[[], bool] = lock._is_owned
_queued: deque[Callable[[], object]] = deque()
_waiting: deque[tuple[Deferred, int]] = deque()

# The next commit, on any thread, starts with this work. It is a C function, so when it is the first
# statement of an `except` or a `finally`, no interrupt can come before it.
later = _queued.append


def _limit_shifts(change: int) -> Iterator[None]:
    limits = iter(sys.getrecursionlimit, None)
    return map(sys.setrecursionlimit, map(operator.add, limits, itertools.repeat(change)))


# Python refuses a recursion limit below the caller's depth, which is by far the quickest test of that depth.
# A step lowers the limit and raises it again without leaving C, so no other code sees the change.
_depth_tests = zip(_limit_shifts(-_SPARE_FRAMES), _limit_shifts(_SPARE_FRAMES), strict=True)


def is_inside() -> bool:
    """Whether the caller is a finalizer that has cut into the runtime, and so can neither wait nor commit."""
    return _holds_lock() or get_ident() in loop_threads


def check_may_block() -> None:
    if is_inside():
        raise RuntimeError(_REENTERED)


def refuse_gevent() -> None:
    """It puts greenlets in the place of threads, and takes `epoll` away.

    A session outlives a later patch, since its modules have imported the real locks and threads by name.
    """
    if monkey := sys.modules.get("gevent.monkey"):
        needed = ("threading", "select", "selectors", "socket", "os", "signal", "subprocess", "queue")
        if patched := list(filter(monkey.is_module_patched, needed)):
            raise RuntimeError(
                f"gevent has patched {', '.join(patched)}, and tinyray needs the real ones: "
                "run tinyray in a process that does not call gevent.monkey.patch_all()"
            )


def is_interrupt(error: BaseException) -> bool:
    """Whether a signal handler raised it. A handler is the one function that is passed its caller's frame."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for caller, callee in itertools.pairwise(frames):
        for value in callee.f_locals.values():
            if value is caller or (type(value) is tuple and value and value[-1] is caller):
                return True
    return False


class Deferred:
    """A signal handler that waits for the end of a commit."""

    def __init__(self, handler: Callable[[int, FrameType | None], object]) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if commit.is_deferring:
            _waiting.append((self, number))
        else:
            self.handler(number, sys._getframe())


class _Substitute(Deferred):
    """It replaces a user's handler for one commit. If an interrupt leaves it in place, no harm is done."""


class _Commit:
    def __init__(self) -> None:
        self.is_deferring = False
        self.has_handlers = False  # of the user's, at the last look
        self._main_thread = threading.main_thread().ident
        self._usual_handlers: tuple[object, ...] = ()
        self._next_full_look = 0.0
        self._substitutes: list[tuple[int, _Substitute]] = []

    def __enter__(self) -> None:
        if _holds_lock():
            raise RuntimeError(_REENTERED)
        try:
            next(_depth_tests)
        except RecursionError:  # now, and not halfway through
            raise RecursionError("maximum recursion depth exceeded while calling tinyray") from None
        try:
            while get_ident() == self._main_thread:
                self.is_deferring = True
                # HUP, INT, USR1, USR2, ALRM, TERM, VTALRM and PROF, spelled out because a loop is slower.
                usual = _get(1), _get(2), _get(10), _get(12), _get(14), _get(15), _get(26), _get(27)
                if usual != self._usual_handlers or monotonic() > self._next_full_look:
                    self._look_at_handlers(usual)
                for number, substitute in self._substitutes:
                    if (handler := _set(number, substitute)) is not substitute:
                        substitute.handler = handler
                if self.is_deferring:  # or a handler that was not yet replaced has made a commit of its own
                    break
            lock.acquire()
            while _queued:
                _queued.popleft()()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, kind: object = None, error: object = None, trace: object = None) -> None:
        if _holds_lock():
            lock.release()
        if get_ident() == self._main_thread:
            try:
                if self._substitutes:
                    self._restore_handlers()
            except BaseException:  # from a handler that is back already
                self._restore_handlers()
                raise
            finally:
                self.is_deferring = False
                if _waiting:
                    _run_waiting_handlers()

    def _look_at_handlers(self, usual: tuple[object, ...]) -> None:
        self._substitutes = [
            (number, handler if type(handler) is _Substitute else _Substitute(handler))
            for number, handler in zip(_SIGNALS, map(_get, _SIGNALS), strict=True)
            if callable(handler) and type(handler) is not Deferred
        ]
        self.has_handlers = bool(self._substitutes)
        self._usual_handlers, self._next_full_look = usual, monotonic() + _FULL_LOOK_SECONDS

    def _restore_handlers(self) -> None:
        for number, substitute in self._substitutes:
            if _get(number) is substitute:
                _set(number, substitute.handler)

    def _after_fork(self) -> None:
        """The parent's main thread may have been in a commit, which nobody here would end."""
        lock._at_fork_reinit()
        self._main_thread, self.is_deferring = get_ident(), False
        for work in (_queued, _waiting, loop_threads):
            work.clear()
        self._restore_handlers()


def _run_waiting_handlers() -> None:
    """Each of them, even if one raises."""
    deferred, number = _waiting.popleft()
    try:
        if callable(deferred.handler):
            deferred.handler(number, sys._getframe())
    finally:
        if _waiting:
            _run_waiting_handlers()


def let_commit_end() -> None:
    """Wait for another thread's, which may have begun too early to see what was just queued."""
    with lock:  # no handler can run in here
        pass


def run_queued() -> None:
    with commit:
        pass


commit = _Commit()
os.register_at_fork(after_in_child=commit._after_fork)
