"""The owner's handle on a keeper and its spawner. It needs no trio, so both can load at the same time."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading

from tinyray._process import keeper, machine, syscalls
from tinyray._process.descriptors import wait_readable
from tinyray._process.forks import closed_in_forks

_WORKER_MODULE = "tinyray._worker.main"
_EXIT_PATIENCE_SECONDS = 5


class ProcessTree:
    """Several raylets and clusters may share one. A spawner that was killed is replaced."""

    def __init__(self) -> None:
        machine.check_kernel()
        self._lock = threading.Lock()
        failures: list[BaseException] = []

        def start() -> None:
            with self._lock:
                try:
                    if not failures:
                        self._start()
                except Exception as error:
                    failures.append(error)

        # On another thread, since Ctrl-C just after the fork would lose the pid, and nobody could reap it.
        starter = threading.Thread(target=start, name="tinyray-start")
        try:
            starter.start()
            starter.join()
        except BaseException as interrupt:
            with self._lock:
                failures.append(interrupt)
                if hasattr(self, "_keeper"):
                    self._stop()
            raise
        if failures:
            raise failures[0]

    def _start(self) -> None:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._control = closed_in_forks(ours)
        ours.settimeout(_EXIT_PATIENCE_SECONDS)
        owner = syscalls.pidfd_open(os.getpid())
        try:
            self._keeper = subprocess.Popen(
                [sys.executable, "-P", keeper.__file__, str(theirs.fileno()), str(owner), _WORKER_MODULE],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=(theirs.fileno(), owner),
                env={**os.environ, keeper.PATH_VARIABLE: "\n".join(absolute_sys_path())},
                start_new_session=True,  # out of reach of Ctrl-C
            )
        finally:
            theirs.close()
            os.close(owner)

    def connect(self) -> socket.socket:
        """A new connection to the spawner. Closing it kills the workers that were forked through it."""
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with self._lock, theirs:
            try:
                socket.send_fds(self._control, [b"+"], [theirs.fileno()])
            except OSError:
                self._stop()
                self._start()
                socket.send_fds(self._control, [b"+"], [theirs.fileno()])
        return closed_in_forks(ours)

    def await_sweep(self) -> None:
        """If the spawner has died, wait until the keeper has ended what it left."""
        with self._lock:
            if self._control.fileno() >= 0 and wait_readable(self._control.fileno(), 0.1):
                self._await_keeper()

    def own_pids(self) -> list[int]:
        """The keeper and the spawner."""
        return [self._keeper.pid, *keeper.children(self._keeper.pid)]

    def adopted(self) -> list[int]:
        """The spawner's children: workers, and the orphans of workers."""
        return [pid for spawner in keeper.children(self._keeper.pid) for pid in keeper.children(spawner)]

    def close(self) -> None:
        with self._lock:
            if self._control.fileno() >= 0:
                self._stop()

    def _stop(self) -> None:
        with self._control, contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)
            self._await_keeper()
            # The spawner may outlive its keeper.
            wait_readable(self._control.fileno(), _EXIT_PATIENCE_SECONDS)

    def _await_keeper(self) -> None:
        if self._keeper.poll() is not None:
            return
        fd = syscalls.pidfd_open(self._keeper.pid)
        try:
            os.killpg(self._keeper.pid, signal.SIGCONT)  # the group is the keeper and the spawner
            if not wait_readable(fd, _EXIT_PATIENCE_SECONDS):
                os.killpg(self._keeper.pid, signal.SIGKILL)
            self._keeper.wait()
        finally:
            os.close(fd)


def absolute_sys_path() -> tuple[str, ...]:
    return tuple(os.path.abspath(entry) for entry in sys.path)
