"""A worker's standard streams. They tell the raylet, in the stream itself, whose output follows."""

from __future__ import annotations

import ctypes
import io
import os
import sys
from collections.abc import Callable
from time import monotonic, sleep
from typing import Any

from tinyray._process import notes
from tinyray._process.descriptors import unread_bytes

_SHOWN_PATIENCE_SECONDS = 2
_POLL_SECONDS = 0.0005
_IONBF = 2

_libc = ctypes.CDLL(None)  # once in the spawner, and not in each worker
_setvbuf, _c_stdout = _libc.setvbuf, ctypes.c_void_p.in_dll(_libc, "stdout")


class _LabelledFile(io.FileIO):
    def __init__(self, fd: int, label: Callable[[], str]) -> None:
        super().__init__(fd, "w", closefd=False)
        self.name = "<stdout>" if fd == 1 else "<stderr>"
        self._fd = fd
        self._pipe = os.fstat(fd)
        self._label = label
        self._announced = ""

    @property
    def reaches_raylet(self) -> bool:
        """The user's code may have closed the descriptor, or pointed it at a file of its own."""
        try:
            return os.path.samestat(os.fstat(self._fd), self._pipe)
        except OSError:
            return False

    def write(self, data: Any) -> int:
        if (label := self._label()) != self._announced and self.reaches_raylet:
            self._announced = label
            clean = label.replace("\0", " ").replace("\n", " ").encode(errors="replace")
            os.write(self.fileno(), b"\0tinyray:%s\0" % clean[:200])
        rest = whole = memoryview(data).cast("B")
        while rest:  # a signal can cut a write short, and a text wrapper would not notice
            rest = rest[os.write(self.fileno(), rest) :]
        return len(whole)


class Output:
    """Making one replaces `sys.stdout` and `sys.stderr`. Nothing is buffered, so SIGKILL loses nothing."""

    def __init__(self, label: Callable[[], str]) -> None:
        self._files = {fd: _LabelledFile(fd, label) for fd in (1, 2)}
        for name, file in zip(("stdout", "stderr"), self._files.values(), strict=True):
            stream = io.TextIOWrapper(file, "utf-8", "backslashreplace", write_through=True)
            vars(stream)["mode"] = "w"
            vars(sys).update({name: stream, f"__{name}__": stream})
        # C buffers what goes to a pipe until exit(), which a worker never calls.
        _setvbuf(_c_stdout, None, _IONBF, ctypes.c_size_t(0))

    def await_shown(self, shared_fd: int) -> None:
        """Wait until the driver has written all that this process and its children have printed."""
        give_up = monotonic() + _SHOWN_PATIENCE_SECONDS
        while self._is_on_its_way(shared_fd) and monotonic() < give_up:
            sleep(_POLL_SECONDS)

    def _is_on_its_way(self, shared_fd: int) -> bool:
        # In this order, since the raylet says that it is relaying before it empties a pipe.
        is_unread = any(file.reaches_raylet and unread_bytes(fd) for fd, file in self._files.items())
        return is_unread or notes.is_relaying(shared_fd)
