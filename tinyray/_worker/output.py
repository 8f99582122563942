"""A worker's standard streams. They tell the raylet, in the stream itself, whose output follows."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable
from typing import Any


class _LabelledFile(io.FileIO):
    def __init__(self, fd: int, label: Callable[[], str]) -> None:
        super().__init__(fd, "w", closefd=False)
        self._label = label
        self._announced = ""

    def write(self, data: Any) -> int:
        if (label := self._label()) != self._announced:
            self._announced = label
            clean = label.replace("\0", " ").replace("\n", " ").encode(errors="replace")
            os.write(self.fileno(), b"\0tinyray:%s\0" % clean[:200])
        rest = whole = memoryview(data).cast("B")
        while rest:  # a signal can cut a write short, and a text wrapper would not notice
            rest = rest[os.write(self.fileno(), rest) :]
        return len(whole)


def label_output(label: Callable[[], str]) -> None:
    """Nothing is buffered, so SIGKILL loses nothing."""
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(_LabelledFile(fd, label), "utf-8", "backslashreplace", write_through=True)
        for fd in (1, 2)
    )
