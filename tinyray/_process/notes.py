"""What a worker tells its raylet without sending a message: its pid, and its stacks when it is signalled.

Both go into the file that they share. `faulthandler` writes from C, so a held GIL does not stop it.
"""

import faulthandler
import os
import signal

from tinyray._process import procfs

STACK_SIGNAL = signal.SIGWINCH  # harmless to a worker whose code has reset the handler

_HEADER = b"pid %12d\n"
_HEADER_BYTES = len(_HEADER % 0)
_MAX_STACK_BYTES = 1 << 20


def start_notes(shared_fd: int) -> None:
    """In the worker. It opens the file anew, since the shared offset is the claim counter."""
    os.ftruncate(shared_fd, 0)
    fd = procfs.reopen(shared_fd, os.O_WRONLY | os.O_APPEND)
    faulthandler.register(STACK_SIGNAL, fd, all_threads=True)
    os.write(fd, _HEADER % os.getpid())


def read_pid(shared_fd: int) -> int | None:
    header = os.pread(shared_fd, _HEADER_BYTES, 0)
    return int(header[4:]) if header.startswith(b"pid ") else None


def clear_stacks(shared_fd: int) -> None:
    os.ftruncate(shared_fd, _HEADER_BYTES)


def read_stacks(shared_fd: int) -> str:
    return os.pread(shared_fd, _MAX_STACK_BYTES, _HEADER_BYTES).decode(errors="replace")
