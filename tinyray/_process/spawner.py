"""The workers' parent: a single-threaded process that forks them, kills them on time and reaps them.

It has a GIL of its own, so deadlines hold whatever the driver does. Each raylet has one connection:

    to the spawner:  (FORK, key) with three descriptors      (KILL, key, monotonic deadline)
                     (SIGNAL, key, number)
    from it:         (key, exit code, signal, whether it sent SIGKILL, monotonic time, error text)
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import marshal
import os
import resource
import select
import selectors
import signal
import socket
import time
import traceback
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from tinyray._process import keeper, procfs, syscalls

FORK, KILL, SIGNAL = range(3)

# Linux no longer enforces this limit. Unlike a variable or a descriptor, a limit survives fork, exec,
# setsid and a daemon's clean-up alike, so it can tell which worker an orphan came from.
_MARK_LIMIT = 10  # RLIMIT_LOCKS

_STRAY_PATIENCE_SECONDS = 0.5


class _Raylet:
    def __init__(self, sock: socket.socket) -> None:
        self.sock = sock
        self.workers: dict[int, _Worker] = {}
        self.reports: deque[bytes] = deque()


@dataclass
class _Worker:
    raylet: _Raylet
    key: int
    pid: int
    mark: int
    deadline: float | None = None
    killed: bool = False


@dataclass(eq=False)
class _Cleanup:
    """Reports that wait while the resource trackers of those workers unlink what was left to them."""

    trackers: set[int]
    deadline: float
    reports: list[tuple[_Raylet, tuple[object, ...]]]


class _Spawner:
    def __init__(self, control_fd: int, owner_fd: int, entry: Callable[[int], object]) -> None:
        self._control = socket.socket(fileno=control_fd)
        self._owner_fd = owner_fd
        self._entry = entry
        self._workers: dict[int, _Worker] = {}
        self._cleanups: list[_Cleanup] = []
        self._selector = selectors.PollSelector()
        self._signals, signals_in = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._own_fds = [control_fd, owner_fd, self._signals, signals_in]
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(signals_in, warn_on_full_buffer=False)
        for fd in (control_fd, owner_fd, self._signals):
            self._selector.register(fd, selectors.EVENT_READ)

    def run(self) -> None:
        """Return when the owner is gone or has hung up."""
        while True:
            for key, events in self._selector.select(self._fire_deadlines()):
                if key.fd == self._owner_fd:
                    return
                if key.fd == self._signals:
                    os.read(self._signals, 4096)
                    self._reap()
                elif key.data is None:
                    if not self._attach():
                        return
                elif events & selectors.EVENT_READ:
                    self._obey(key.data)
                else:
                    self._send_reports(key.data)

    def _attach(self) -> bool:
        data, fds, _, _ = socket.recv_fds(self._control, 1, 1)
        for fd in fds:
            raylet = _Raylet(socket.socket(fileno=fd))
            raylet.sock.setblocking(False)
            self._selector.register(fd, selectors.EVENT_READ, raylet)
        return bool(data)

    def _obey(self, raylet: _Raylet) -> None:
        try:
            data, fds, _, _ = socket.recv_fds(raylet.sock, 256, 3)
        except ConnectionError:
            data = b""
        if not data:
            self._selector.unregister(raylet.sock.fileno())
            raylet.sock.close()
            for orphan in raylet.workers.values():
                orphan.deadline = 0
            return
        order, key, *arguments = marshal.loads(data)
        if order == FORK:
            self._fork(raylet, key, fds)
        elif (worker := raylet.workers.get(key)) and order == SIGNAL:
            with contextlib.suppress(PermissionError):
                os.kill(worker.pid, arguments[0])
        elif worker:
            worker.deadline = arguments[0] if worker.deadline is None else min(worker.deadline, arguments[0])

    def _fire_deadlines(self) -> float | None:
        """Kill who is due, and return the time to the next deadline."""
        now = time.monotonic()
        waits = []
        for worker in self._workers.values():
            if worker.deadline is not None and not worker.killed:
                if worker.deadline <= now:
                    worker.killed = True
                    keeper.signal_child(worker.pid)
                else:
                    waits.append(min(worker.deadline - now, 3600))
        for cleanup in self._cleanups:
            if cleanup.deadline > now:
                waits.append(cleanup.deadline - now)
            else:
                for pid in cleanup.trackers:
                    keeper.signal_child(pid)
        return min(waits, default=None)

    def _fork(self, raylet: _Raylet, key: int, fds: list[int]) -> None:
        mark = 1 << 40 | int.from_bytes(os.urandom(5))
        parent = os.getpid()
        try:
            if len(fds) < 3:
                raise OSError("too many open files")
            pid = os.fork()
        except OSError as error:
            self._report(raylet, (key, None, None, False, time.monotonic(), f"fork failed: {error}"))
        else:
            if pid == 0:
                self._become_worker(parent, mark, *fds)
            self._workers[pid] = raylet.workers[key] = _Worker(raylet, key, pid, mark)
        for fd in fds:
            os.close(fd)

    def _become_worker(self, parent: int, mark: int, shared_fd: int, out_fd: int, err_fd: int) -> NoReturn:
        try:
            os.setpgid(0, 0)
            keeper.prctl(keeper.PR_SET_PDEATHSIG, signal.SIGKILL)
            keeper.prctl(keeper.PR_SET_NAME, b"tinyray-worker")
            if os.getppid() == parent:
                with contextlib.suppress(ValueError):  # unmarked, its strays end with any worker
                    resource.setrlimit(_MARK_LIMIT, (mark, resource.getrlimit(_MARK_LIMIT)[1]))
                procfs.volunteer_for_oom_killer()
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                os.dup2(out_fd, 1)
                os.dup2(err_fd, 2)
                os.set_inheritable(shared_fd, False)
                for fd in {out_fd, err_fd, *self._own_fds, *self._selector.get_map()}:
                    os.close(fd)  # type: ignore[arg-type]
                self._entry(shared_fd)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _reap(self) -> None:
        ended = []
        while child := _reap_any():
            if worker := self._workers.pop(child.si_pid, None):
                del worker.raylet.workers[worker.key]
                ended.append((worker, child))
            for cleanup in self._cleanups:
                cleanup.trackers.discard(child.si_pid)
        trackers = self._end_strays(frozenset(worker.pid for worker, _ in ended))
        reports = [(worker.raylet, _describe_exit(worker, child)) for worker, child in ended]
        self._cleanups.append(_Cleanup(trackers, time.monotonic() + keeper.TRACKER_PATIENCE_SECONDS, reports))
        for cleanup in [cleanup for cleanup in self._cleanups if not cleanup.trackers]:
            self._cleanups.remove(cleanup)
            for raylet, report in cleanup.reports:
                self._report(raylet, report)

    def _end_strays(self, dead: frozenset[int]) -> set[int]:
        """Kill the orphans of workers that are gone, before anyone hears of it. Return the trackers."""
        known = set(self._workers).union(*(cleanup.trackers for cleanup in self._cleanups))
        marks = {worker.mark for worker in self._workers.values()}
        give_up = time.monotonic() + _STRAY_PATIENCE_SECONDS  # SIGCHLD brings us back for a slow one
        while True:
            orphans = [p for p in keeper.children(os.getpid()) if p not in known and _mark(p) not in marks]
            killed, trackers = keeper.kill_orphans(orphans, dead)
            for pid in killed:
                _reap_by(pid, give_up)
            if not killed or time.monotonic() > give_up:
                return set(trackers)

    def _report(self, raylet: _Raylet, report: tuple[object, ...]) -> None:
        if raylet.sock.fileno() >= 0:
            raylet.reports.append(marshal.dumps(report))  # type: ignore[arg-type]
            self._send_reports(raylet)

    def _send_reports(self, raylet: _Raylet) -> None:
        with contextlib.suppress(OSError):  # full, or closed, which the next read finds
            while raylet.reports:
                raylet.sock.send(raylet.reports[0])
                raylet.reports.popleft()
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if raylet.reports else 0)
        self._selector.modify(raylet.sock.fileno(), events, raylet)


def _describe_exit(worker: _Worker, child: os.waitid_result) -> tuple[object, ...]:
    code, number = (child.si_status, None) if child.si_code == os.CLD_EXITED else (None, child.si_status)
    return worker.key, code, number, worker.killed and number == signal.SIGKILL, time.monotonic(), ""


def _reap_any() -> os.waitid_result | None:
    try:
        return os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG)
    except ChildProcessError:
        return None


def _mark(pid: int) -> int | None:
    try:
        return resource.prlimit(pid, _MARK_LIMIT)[0]
    except OSError:
        return None


def _reap_by(pid: int, deadline: float) -> None:
    fd = syscalls.pidfd_open(pid)
    poller = select.poll()
    poller.register(fd)
    poller.poll(max(0, deadline - time.monotonic()) * 1000)
    os.close(fd)
    os.waitpid(pid, os.WNOHANG)


def main(control_fd: int, owner_fd: int, entry: str) -> NoReturn:
    """`entry` names a module whose `main` each worker runs."""
    try:
        keeper.prctl(keeper.PR_SET_CHILD_SUBREAPER, 1)
        keeper.prctl(keeper.PR_SET_NAME, b"tinyray-spawner")
        gc.disable()
        spawner = _Spawner(control_fd, owner_fd, importlib.import_module(entry).main)
        gc.freeze()  # or each worker's first collection would copy every page
        gc.enable()
        spawner.run()
    except BaseException:
        traceback.print_exc()
    finally:
        keeper.sweep()
        keeper.remove_scratch()
        os._exit(0)
