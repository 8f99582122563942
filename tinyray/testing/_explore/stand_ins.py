"""What takes the place of the standard library's clocks, locks, threads and process functions during a run.

On any thread but a run's own, each behaves as the real one does.
"""

from __future__ import annotations

import _thread
import asyncio
import datetime
import functools
import importlib
import os
import random
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import trio

from tinyray.testing._explore import loops
from tinyray.testing._explore.clock import EPOCH, UPTIME
from tinyray.testing._explore.scheduler import Scheduler
from tinyray.testing._explore.threads import local
from tinyray.testing._explore.trace import here, is_users

_READS_IN_A_SPIN = 1000  # a thread that reads the clock this often is taken to be waiting for it
_SPIN_SECONDS = 0.01
_THREAD_POOLS = ("concurrent.futures.", "tinyray.")  # their threads do the application's own work
_HARMLESS_SIGNALS = (0, signal.SIGCHLD, signal.SIGCONT, signal.SIGWINCH, signal.SIGURG)

_real_getpid, _real_kill, _real_start = os.getpid, os.kill, threading.Thread.start
_real_lock, _real_seed, _real_urandom = _thread.allocate_lock, random.Random.seed, os.urandom


class StandIn:
    """Like a built-in function, it does not become a method when a class holds it."""

    def __init__(self, module: Any, name: str, simulated: Callable[..., Any]) -> None:
        self.real = getattr(module, name)
        self._place = module.__name__, name
        self._simulated = simulated
        functools.update_wrapper(self, self.real)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (scheduler := local.scheduler) is None:
            return self.real(*args, **kwargs)
        return self._simulated(scheduler, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _attribute, self._place


def _attribute(module: str, name: str) -> Any:
    return getattr(sys.modules[module], name)


def _read_clock(start: float, is_in_nanoseconds: bool, scheduler: Scheduler) -> float:
    scheduler.reads += 1
    if scheduler.reads > _READS_IN_A_SPIN:
        scheduler.sleep(_SPIN_SECONDS + scheduler.clock.now / 100)
    seconds = start + scheduler.clock.read()
    return int(seconds * 1e9) if is_in_nanoseconds else seconds


def _sleep(scheduler: Scheduler, seconds: float) -> None:
    if not seconds >= 0:
        raise ValueError("sleep length must be non-negative")
    scheduler.sleep(seconds)
    scheduler.after_sleep()


def _is_called_by_user(*helpers: str) -> bool:
    """Whether the user's code made the call, directly or through these modules."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, *helpers):
        frame = frame.f_back
    return is_users(frame.f_code.co_filename)


def _urandom(scheduler: Scheduler, size: int) -> bytes:
    """A library's ids, such as those that cloudpickle gives to classes, must stay unique after the run."""
    is_seeded = _is_called_by_user("random", "secrets", "uuid")
    return scheduler.randomness.entropy.randbytes(size) if is_seeded else _real_urandom(size)


def _getpid(scheduler: Scheduler) -> int:
    """A library, which may look the process up, gets the real one."""
    return scheduler.current.process.pid if _is_called_by_user() else _real_getpid()


def _end(scheduler: Scheduler, pid: int, code: int | None, number: int | None) -> None:
    scheduler.wait()
    process = scheduler.processes[pid]
    if not process.is_alive:
        raise ProcessLookupError(3, "No such process")
    if number not in _HARMLESS_SIGNALS:
        if process.on_exit is None or number in (signal.SIGSTOP, signal.SIGINT):
            scheduler.refuse(f"{process.name} is sent a signal or made to exit")
        scheduler.note(f"{scheduler.current.name} ends the process of {process.name}{here()}")
        process.on_exit(code, number)
        scheduler.stop_if_dead()


def _kill(scheduler: Scheduler, pid: int, number: int) -> None:
    if pid in scheduler.processes:
        _end(scheduler, pid, None, number)
    elif pid == _real_getpid():
        _end(scheduler, scheduler.current.process.pid, None, number)
    else:
        _real_kill(pid, number)


def _exit(scheduler: Scheduler, code: int) -> None:
    _end(scheduler, scheduler.current.process.pid, code, None)


class Lock:
    """A thread that has to wait for it gives up the turn. It stays usable after the run."""

    def __new__(cls) -> Any:
        return super().__new__(cls) if local.scheduler else _real_lock()

    def __init__(self) -> None:
        self._lock = lock = _real_lock()
        self.release, self.locked = lock.release, lock.locked

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if (scheduler := local.scheduler) is None or not blocking:
            return self._lock.acquire(blocking, timeout)
        # Other threads may go first at the user's locks. A library's, such as logging's, change no schedule.
        if self.locked() or (
            scheduler.current.process.has_threads and _is_called_by_user("threading", "queue")
        ):
            activity = scheduler.current
            activity.is_at_lock = True
            scheduler.wait(
                lambda: not self.locked(), None if timeout < 0 else timeout, lambda: "a lock or an event"
            )
            activity.is_at_lock = False
        return self._lock.acquire(False)

    __enter__ = acquire

    def __exit__(self, *_: object) -> None:
        self.release()

    def _at_fork_reinit(self) -> None:
        self._lock._at_fork_reinit()  # type: ignore[attr-defined]

    def __reduce__(self) -> Any:
        return self._lock.__reduce_ex__(5)  # it raises the usual error


def _new_rlock() -> Any:
    """trio needs the real one for its own use."""
    caller = sys._getframe(2).f_globals.get("__name__", "")
    return threading._PyRLock() if local.scheduler and not caller.startswith("trio.") else _thread.RLock()  # type: ignore[attr-defined]


def _start_thread(thread: threading.Thread) -> None:
    if scheduler := local.scheduler:
        # A library's housekeeping, such as tqdm's monitor, is allowed as long as it does not call tinyray.
        caller = sys._getframe(1)
        if is_users(caller.f_code.co_filename) or caller.f_globals.get("__name__", "").startswith(
            _THREAD_POOLS
        ):
            scheduler.refuse("the application starts a thread of its own")
        scheduler.foreign_thread = f"a thread that a library has started{here()}"
    local.scheduler = None  # it really waits for the thread to begin
    try:
        _real_start(thread)
    finally:
        local.scheduler = scheduler


def _now(cls: Any, tz: datetime.tzinfo | None = None) -> Any:
    return cls.fromtimestamp(time.time(), tz)


def _utcnow(cls: Any) -> Any:
    return cls.fromtimestamp(time.time(), datetime.UTC).replace(tzinfo=None)


def _dated(real: Callable[..., Any], scheduler: Scheduler, seconds: float | None = None) -> Any:
    return real(time.time() if seconds is None else seconds)


def _seed(real: Callable[..., Any], scheduler: Scheduler, *args: Any, **kwargs: Any) -> None:
    scheduler.randomness.separate(scheduler.current.process)
    if next(iter((*args, *kwargs.values())), None) is not None:
        real(*args, **kwargs)


def _around(module: Any, name: str, simulated: Callable[..., Any]) -> StandIn:
    """`simulated` is handed the original. In a closure, that would be replaced too."""
    return StandIn(module, name, functools.partial(simulated, getattr(module, name)))


def _seed_instance(self: random.Random, a: Any = None, version: int = 2) -> None:
    _real_seed(self, os.urandom(16) if a is None else a, version)


def _clocks(name: str, start: float) -> list[StandIn]:
    return [
        StandIn(time, name + unit, functools.partial(_read_clock, start, bool(unit))) for unit in ("", "_ns")
    ]


_FUNCTIONS = [
    *_clocks("time", EPOCH),
    *_clocks("monotonic", UPTIME),
    *_clocks("perf_counter", UPTIME),
    *(_around(time, name, _dated) for name in ("gmtime", "localtime", "ctime")),
    StandIn(time, "sleep", _sleep),
    StandIn(os, "urandom", _urandom),
    _around(random, "seed", _seed),
    StandIn(os, "getpid", _getpid),
    StandIn(os, "kill", _kill),
    StandIn(os, "_exit", _exit),
    StandIn(
        os, "abort", lambda scheduler: _end(scheduler, scheduler.current.process.pid, None, signal.SIGABRT)
    ),
    _around(trio, "run", loops.run_trio),
    StandIn(trio.to_thread, "run_sync", lambda scheduler, *_, **__: scheduler.refuse("a thread of trio's")),
    StandIn(asyncio, "new_event_loop", loops.AsyncioLoop),
]


def by_original() -> list[tuple[object, object]]:
    """These are replaced wherever they have been imported to."""
    pairs: list[tuple[object, object]] = [(one.real, one) for one in _FUNCTIONS]
    return [*pairs, (threading.Lock, Lock), (_real_lock, Lock)]


def by_name() -> list[tuple[Any, str, object]]:
    """These are replaced in one place."""
    places: list[tuple[Any, str, object]] = [
        (threading, "_CRLock", _new_rlock),
        (threading.Thread, "start", _start_thread),
        (trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True),
        (random.Random, "seed", _seed_instance),
        (datetime.datetime, "now", classmethod(_now)),
        (datetime.datetime, "utcnow", classmethod(_utcnow)),
    ]
    if "numpy" in sys.modules:
        numpy_random = importlib.import_module("numpy.random")
        places.append((numpy_random, "seed", _around(numpy_random, "seed", _seed)))
    return places


def _leave_run() -> None:
    local.scheduler = None


os.register_at_fork(after_in_child=_leave_run)
