"""A template: a process that has loaded libraries, and forks workers that need not load them again.

It forks twice, so that each worker is handed to the spawner and is from then on like any other. So the
template may be killed, stopped or stuck without harm to a worker that has started.

    to a template:  the mark for a worker, with its three descriptors
    from it:        (mark, pid) from each new worker, or a text that says why it gives up
"""

from __future__ import annotations

import functools
import gc
import marshal
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import NoReturn

from tinyray._process import child_setup, descriptors, keeper, procfs, syscalls

_FORK_SAFE_THREADS = ("jemalloc_bg_thd",)  # pyarrow's allocator, which has handlers for a fork
_MAX_MESSAGE_BYTES = 4096


class Template:
    """The spawner's end. Orders wait in the socket while the template loads."""

    def __init__(self, sock: socket.socket) -> None:
        self.sock = sock
        self.failure = ""
        sock.setblocking(False)

    def order(self, mark: int, fds: list[int]) -> bool:
        try:
            socket.send_fds(self.sock, [marshal.dumps(mark)], fds)
        except OSError:  # it is dead, or far behind
            return False
        return True

    def new_workers(self) -> Iterator[tuple[int, int]]:
        while True:
            try:
                message = marshal.loads(self.sock.recv(_MAX_MESSAGE_BYTES))
            except ConnectionResetError:  # it left orders unread; what it had sent comes next
                continue
            except (OSError, EOFError):
                return
            if isinstance(message, str):
                self.failure = message
            else:
                yield message


def serve(sock: socket.socket, spawner: int, warm_up: Callable[[], child_setup.Entry]) -> NoReturn:
    """In the template. `warm_up` loads the libraries, and returns what each worker is to run."""
    try:
        with open(os.devnull, "wb") as nowhere:  # the driver has shown what these imports print
            os.dup2(nowhere.fileno(), 2)
        files = procfs.open_files()
        gc.disable()
        entry = warm_up()
        _check_safe_to_fork(files)
    except BaseException as error:
        sock.send(marshal.dumps(f"{type(error).__name__}: {error}"[: _MAX_MESSAGE_BYTES // 8]))
        os._exit(1)
    gc.freeze()
    gc.enable()
    while True:
        data, fds, _, _ = socket.recv_fds(sock, _MAX_MESSAGE_BYTES, 3)
        if not data:
            os._exit(0)
        mark = marshal.loads(data)
        if _fork_orphan():
            child_setup.become_worker(spawner, mark, fds, entry, functools.partial(_announce, sock, mark))
        for fd in fds:
            os.close(fd)


def _announce(sock: socket.socket, mark: int) -> None:
    with sock:
        sock.send(marshal.dumps((mark, os.getpid())))


def _fork_orphan() -> bool:
    """True in the new process, once its parent has gone and the spawner has adopted it."""
    if parent := os.fork():
        if os.waitpid(parent, 0)[1]:
            raise OSError("the second fork failed")
        return False
    parent_fd = syscalls.pidfd_open(os.getpid())
    if os.fork():
        os._exit(0)
    descriptors.wait_readable(parent_fd, None)
    os.close(parent_fd)
    return True


def _check_safe_to_fork(files_before: dict[int, str]) -> None:
    """A fork has no copy of a thread or a child, and shares each open file with all the other forks."""
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    if (trial := os.fork()) == 0:  # libraries that expect forks, as OpenBLAS does, end their threads for it
        os._exit(0)
    os.waitpid(trial, 0)
    if threading.active_count() > 1 or any(name not in _FORK_SAFE_THREADS for name in _lasting_threads()):
        raise RuntimeError("the imports started a thread")
    if keeper.children(os.getpid()):
        raise RuntimeError("the imports started a process")
    for _, name in procfs.open_files().items() - files_before.items():
        raise RuntimeError(f"the imports left {name} open")


def _lasting_threads() -> list[str]:
    """One that has been joined may still be listed for a moment."""
    for _ in range(100):
        if set(names := procfs.other_threads()) <= set(_FORK_SAFE_THREADS):
            break
        time.sleep(0.002)
    return names
