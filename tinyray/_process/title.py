"""A process's command line, as `ps` shows it. Changing it is a write to memory, with no system call."""

from __future__ import annotations

import ctypes
import os

from tinyray._process.procfs import command_line, stat_fields

_ARG_START_FIELD = 48  # in /proc/PID/stat, counted from 1; the end comes next
_MOST_NAMES = 1000
_PREFIX = "tinyray::"


def shown_by(pid: int) -> str | None:
    """The name that another process last gave to `Title.show`."""
    title, *_ = command_line(pid) or [""]
    return title.removeprefix(_PREFIX) if title.startswith(_PREFIX) else None


class Title:
    """It takes over the memory of the original arguments, of which Python has its own copy."""

    def __init__(self) -> None:
        fields = stat_fields(os.getpid())[_ARG_START_FIELD - 3 :]
        start, end = map(int, fields[:2] or (0, 0))
        area = (ctypes.c_char * (end - start)).from_address(start) if start else bytearray(1)
        self._area = memoryview(area).cast("B")
        self._texts: dict[str, bytes] = {}

    def show(self, name: str) -> None:
        self._area[:] = self._texts.get(name) or self._encode(name)

    def _encode(self, name: str) -> bytes:
        if len(self._texts) >= _MOST_NAMES:
            self._texts.clear()
        size = len(self._area)
        text = f"{_PREFIX}{name}".encode(errors="replace")[: size - 1].decode(errors="ignore").encode()
        self._texts[name] = padded = text.ljust(size, b"\0")
        return padded
