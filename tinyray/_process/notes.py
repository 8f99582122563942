"""What a worker and its raylet tell each other without a message, in the file that they share.

The worker writes its pid, and its stacks when it is signalled or crashes. `faulthandler` does that from C,
so a held GIL does not stop it. The raylet writes, for each stream, whether it holds output not yet shown.
"""

import faulthandler
import os
import re
import signal
import time

from tinyray._process import procfs

STACK_SIGNAL = signal.SIGWINCH  # harmless to a worker whose code has reset the handler
FATAL_SIGNALS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)

_PID = b"pid %12d\n"
_PID_BYTES = len(_PID % 0)
_NOT_RELAYING = b"00"
_OVERDUE = b"%48s %24.6f"  # a call's id, and when its time limit kills the worker
_OVERDUE_AT = _PID_BYTES + len(_NOT_RELAYING)
_HEADER_BYTES = _OVERDUE_AT + len(_OVERDUE % (b"", 0))
_MAX_STACK_BYTES = 1 << 20
_MOST_FRAMES = 20
_OUR_THREADS = (os.path.join("_wire", "background.py"), os.path.join("_core_worker", "threads.py"))
_FATAL = "Fatal Python error: "
_OUR_FRAME = f'  File "{os.path.dirname(os.path.dirname(os.path.abspath(__file__)))}{os.sep}'


def start_notes(shared_fd: int) -> None:
    """In the worker. It opens the file anew, since the shared offset is the claim counter."""
    os.ftruncate(shared_fd, 0)
    fd = procfs.reopen(shared_fd, os.O_WRONLY | os.O_APPEND)
    faulthandler.register(STACK_SIGNAL, fd, all_threads=True)
    faulthandler.enable(fd, all_threads=True)
    os.write(fd, _PID % os.getpid() + _NOT_RELAYING + _OVERDUE % (b"", 0))


def read_pid(shared_fd: int) -> int | None:
    header = os.pread(shared_fd, _PID_BYTES, 0)
    return int(header[4:]) if header.startswith(b"pid ") else None


def set_relaying(shared_fd: int, stream: int, is_relaying: bool) -> None:
    if read_pid(shared_fd):  # until then, the file tells the worker who it is
        os.pwrite(shared_fd, b"%d" % is_relaying, _PID_BYTES + stream - 1)


def is_relaying(shared_fd: int) -> bool:
    return os.pread(shared_fd, len(_NOT_RELAYING), _PID_BYTES) != _NOT_RELAYING


def set_overdue(shared_fd: int, call_id: str, deadline: float) -> None:
    clear_stacks(shared_fd)
    os.pwrite(shared_fd, _OVERDUE % (call_id.encode(), deadline), _OVERDUE_AT)


def read_overdue(shared_fd: int) -> tuple[str, str]:
    """The call whose time was up when its worker ended, if any, and the stacks just before."""
    words = os.pread(shared_fd, _HEADER_BYTES - _OVERDUE_AT, _OVERDUE_AT).split()
    if read_pid(shared_fd) is None or len(words) != 2 or float(words[1]) > time.monotonic():
        return "", ""
    return words[0].decode(), "\n".join(_users_stacks(read_stacks(shared_fd), only_current=False)) + "\n"


def clear_stacks(shared_fd: int) -> None:
    os.ftruncate(shared_fd, _HEADER_BYTES)


def read_stacks(shared_fd: int) -> str:
    return os.pread(shared_fd, _MAX_STACK_BYTES, _HEADER_BYTES).decode(errors="replace")


def read_crash(shared_fd: int) -> str:
    """The user's frames in the thread that got a fatal signal, or in all if that one ran no Python."""
    _, found, dump = read_stacks(shared_fd).rpartition(_FATAL)
    if not found or read_pid(shared_fd) is None:
        return ""
    return "\n".join([_FATAL + dump.partition("\n")[0], *_users_stacks(dump, only_current=True)]) + "\n"


def _users_stacks(dump: str, *, only_current: bool) -> list[str]:
    threads = re.findall(r"^(Current thread|Thread) .*\n((?:  .*\n)*)", dump, re.MULTILINE)
    current = [thread for thread in threads if thread[0] != "Thread" and only_current]
    lines = []
    for _, stack in current or threads:
        frames = stack.splitlines()
        if current or not any(name in stack for name in _OUR_THREADS):
            frames = [frame for frame in frames if not frame.startswith(_OUR_FRAME)] or frames
            lines += ["Stack (most recent call first):", *frames[:_MOST_FRAMES]]
    return lines
