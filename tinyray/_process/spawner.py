"""The workers' parent: a single-threaded process that forks them, kills them on time and reaps them.

It has a GIL of its own, so deadlines hold whatever the driver does. Each raylet has one connection:

    to the spawner:  (FORK, key, a template's key or None) with three descriptors
                     (TEMPLATE, key) with one      (KILL, key, monotonic deadline)      (SIGNAL, key, number)
    from it:         (key, exit code, signal, whether it sent SIGKILL, monotonic time, error text)
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import marshal
import os
import selectors
import signal
import socket
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import ModuleType
from typing import NoReturn

from tinyray._process import child_setup, keeper, strays, template

FORK, KILL, SIGNAL, TEMPLATE = range(4)

_TEMPLATE_PATIENCE_SECONDS = 20


class _Raylet:
    def __init__(self, sock: socket.socket) -> None:
        self.sock = sock
        self.workers: dict[int, _Worker] = {}
        self.reports: deque[bytes] = deque()


@dataclass
class _Worker:
    """A worker, or a template, which is killed and reaped in the same way."""

    raylet: _Raylet
    key: int
    mark: int
    pid: int = 0
    deadline: float | None = None
    killed: bool = False
    template: template.Template | None = None


@dataclass
class _Requested:
    """A worker that a template has been asked for. Should that fail, the spawner forks it itself."""

    worker: _Worker
    fds: list[int]
    source: _Worker
    deadline: float


class _Spawner:
    def __init__(self, control_fd: int, owner_fd: int, entry: ModuleType) -> None:
        self._control = socket.socket(fileno=control_fd)
        self._owner_fd = owner_fd
        self._entry = entry
        self._workers: dict[int, _Worker] = {}
        self._requested: dict[int, _Requested] = {}  # by mark
        self._strays = strays.Strays()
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
                elif isinstance(key.data, template.Template):
                    self._read_new_workers(key.data)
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
        worker: _Worker | None
        order, key, *arguments = marshal.loads(data)
        if order in (FORK, TEMPLATE):
            worker = raylet.workers[key] = _Worker(raylet, key, child_setup.new_mark())
            if order == TEMPLATE:
                self._start_template(worker, fds)
            elif not self._ask_template(raylet.workers.get(arguments[0]), worker, fds):
                self._start_worker(worker, fds)
        elif (worker := raylet.workers.get(key)) and order == SIGNAL:
            if worker.pid:
                keeper.signal_child(worker.pid, arguments[0])
        elif worker:
            worker.deadline = arguments[0] if worker.deadline is None else min(worker.deadline, arguments[0])

    def _fire_deadlines(self) -> float | None:
        """Kill who is due, and return the time to the next deadline."""
        now = time.monotonic()
        waits = self._strays.kill_overdue(now)
        self._read_all_new_workers()
        for requested in list(self._requested.values()):
            if requested.worker.deadline is not None:  # if the template forks it after all, it is a stray
                _close_all(self._requested.pop(requested.worker.mark).fds)
                self._report_unstarted(requested.worker, signal.SIGKILL, "")
            elif requested.deadline > now:
                waits.append(requested.deadline - now)
            elif requested.source.template:
                requested.source.template.failure = f"no worker came within {_TEMPLATE_PATIENCE_SECONDS} s"
                requested.source.deadline = 0
        for worker in self._workers.values():
            if worker.deadline is not None and not worker.killed:
                if worker.deadline <= now:
                    worker.killed = True
                    keeper.signal_child(worker.pid)
                else:
                    waits.append(min(worker.deadline - now, 3600))
        return min(waits, default=None)

    def _start_worker(self, worker: _Worker, fds: list[int]) -> None:
        self._fork(
            worker, fds, 3, lambda me: child_setup.become_worker(me, worker.mark, fds, self._entry.main)
        )

    def _start_template(self, worker: _Worker, fds: list[int]) -> None:
        def serve(me: int) -> None:
            child_setup.attach_to_spawner(me, worker.mark, b"tinyray-warm")
            template.serve(theirs, me, lambda: self._entry.warm_up(fds[0]))

        try:
            ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        except OSError as error:
            _close_all(fds)
            self._report_unstarted(worker, None, str(error))
            return
        with theirs:
            worker.template = template.Template(ours)
            self._selector.register(ours, selectors.EVENT_READ, worker.template)
            self._fork(worker, fds, 1, serve)
        if not worker.pid:
            self._template_gone(worker)

    def _fork(self, worker: _Worker, fds: list[int], count: int, become: Callable[[int], None]) -> None:
        me = os.getpid()
        try:
            if len(fds) < count:
                raise OSError("too many open files")
            worker.pid = os.fork()
        except OSError as error:
            self._report_unstarted(worker, None, f"fork failed: {error}")
        else:
            if worker.pid == 0:
                self._in_child(lambda: become(me))
            self._workers[worker.pid] = worker
        _close_all(fds)

    def _in_child(self, become: Callable[[], None]) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _close_all({*self._own_fds, *(key.fd for key in self._selector.get_map().values())})
            _close_all(fd for requested in self._requested.values() for fd in requested.fds)
            become()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _ask_template(self, source: _Worker | None, worker: _Worker, fds: list[int]) -> bool:
        if not (source and source.template and len(fds) == 3 and source.template.order(worker.mark, fds)):
            return False
        self._requested[worker.mark] = _Requested(
            worker, fds, source, time.monotonic() + _TEMPLATE_PATIENCE_SECONDS
        )
        return True

    def _read_all_new_workers(self) -> None:
        for source in filter(None, {requested.source.template for requested in self._requested.values()}):
            self._read_new_workers(source)

    def _read_new_workers(self, source: template.Template) -> None:
        for mark, pid in source.new_workers():
            if requested := self._requested.pop(mark, None):
                _close_all(requested.fds)
                requested.worker.pid = pid
                self._workers[pid] = requested.worker
            else:  # it was killed before the template forked it, so `_reap` has to end it as a stray
                signal.raise_signal(signal.SIGCHLD)

    def _template_gone(self, source: _Worker) -> None:
        assert source.template is not None
        self._read_new_workers(source.template)
        self._selector.unregister(source.template.sock)
        source.template.sock.close()
        for requested in [requested for requested in self._requested.values() if requested.source is source]:
            del self._requested[requested.worker.mark]
            requested.worker.mark = child_setup.new_mark()  # so a copy from the template is a stray
            self._start_worker(requested.worker, requested.fds)

    def _reap(self) -> None:
        ended = []
        while child := _reap_any():
            self._read_all_new_workers()  # this child may be a new worker whose report is still unread
            if worker := self._workers.pop(child.si_pid, None):
                del worker.raylet.workers[worker.key]
                ended.append((worker, child))
                if worker.template:
                    self._template_gone(worker)
            self._strays.reaped(child.si_pid)
        reports = [(worker.raylet, _describe_exit(worker, child)) for worker, child in ended]

        def report() -> None:
            for raylet, exit_ in reports:
                self._report(raylet, exit_)

        marks = {worker.mark for worker in self._workers.values()} | self._requested.keys()
        self._strays.end(frozenset(worker.pid for worker, _ in ended), self._workers.keys(), marks, report)

    def _report_unstarted(self, worker: _Worker, number: int | None, error: str) -> None:
        del worker.raylet.workers[worker.key]
        code = None if number is None else int(number)
        self._report(worker.raylet, (worker.key, None, code, number is not None, time.monotonic(), error))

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
    error = worker.template.failure if worker.template else ""
    return worker.key, code, number, worker.killed and number == signal.SIGKILL, time.monotonic(), error


def _close_all(fds: Iterable[int]) -> None:
    for fd in fds:
        os.close(fd)


def _reap_any() -> os.waitid_result | None:
    try:
        return os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG)
    except ChildProcessError:
        return None


def main(control_fd: int, owner_fd: int, entry: str) -> NoReturn:
    """`entry` names a module whose `main` each worker runs, and whose `warm_up` each template."""
    try:
        keeper.prctl(keeper.PR_SET_CHILD_SUBREAPER, 1)
        keeper.set_name(b"tinyray-spawner")
        gc.disable()
        spawner = _Spawner(control_fd, owner_fd, importlib.import_module(entry))
        gc.freeze()  # or each worker's first collection would copy every page
        gc.enable()
        spawner.run()
    except BaseException:
        traceback.print_exc()
    finally:
        keeper.sweep()
        keeper.remove_scratch()
        os._exit(0)
