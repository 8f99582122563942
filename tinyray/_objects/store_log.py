"""What a process tells its node's store without waiting for the raylet, whose GIL a driver may be holding.

The records go into one pipe, which the raylet empties before it decides anything about a block.

    (PIN, client id, pin, offset, key)    I am about to read this block.
    (ADD, client id, pin, stored)         I have written this object into the reserve that has that pin.

A reader writes its PIN, and then checks that the block still starts with the key. Before the raylet reuses a
block, it wipes the key and then empties the pipe. So one of the two always notices the other.
"""

from __future__ import annotations

import contextlib
import os
import select
from collections import deque
from collections.abc import Iterator

from tinyray._model.members import ArenaRef
from tinyray._process import descriptors, procfs
from tinyray._wire.codec import Frame, new_packer, new_unpacker

PIN, ADD = range(2)


class LogReader:
    def __init__(self) -> None:
        self.fd, self._unused_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._unpacker = new_unpacker()
        self._unread: deque[Frame] = deque()

    def records(self) -> Iterator[Frame]:
        """Each record once and in order, even if handling one calls this again."""
        with contextlib.suppress(BlockingIOError):
            self._unpacker.feed(descriptors.read_whole_pipe(self.fd) if self.fd >= 0 else b"")
            self._unread.extend(self._unpacker)
        while self._unread:
            yield self._unread.popleft()

    def close(self) -> None:
        os.close(self.fd)
        os.close(self._unused_end)
        self.fd = -1


class LogWriter:
    """Use it in a commit."""

    def __init__(self, arena: ArenaRef) -> None:
        self._fd = procfs.reopen(arena.log_fd, os.O_RDWR | os.O_NONBLOCK, arena.pid)  # so never SIGPIPE
        self._packer = new_packer()

    def append(self, record: Frame) -> bool:
        """False if it does not fit. Only so short a write is sure not to be cut or mixed with another."""
        data = self._packer.pack(record)
        try:
            return self._fd >= 0 and len(data) <= select.PIPE_BUF and bool(os.write(self._fd, data))
        except BlockingIOError:
            return False

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
            self._fd = -1
