"""Cuts the bytes of one of a worker's streams into text that is ready to show. It does no I/O."""

from __future__ import annotations

import codecs
import math
import re

# A worker writes this, with NUL bytes around it, when other code than before starts to print.
_LABEL = re.compile(rb"\0tinyray:([^\0\n]*)\0")
_LONGEST_LINE = 4 << 20
_LINE_PATIENCE_SECONDS = 0.5  # print() writes in pieces, and no other output should come between them
_REDRAW_PATIENCE_SECONDS = 0.03
_TAIL_LENGTH = 1000
_TAIL_LINES = 10

Piece = tuple[str, str]  # the name of the code that printed, and the text


class Stream:
    def __init__(self) -> None:
        self.due = math.inf  # when to stop waiting for the rest of a line
        self._label = "worker"
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""
        self._tail = ""

    @property
    def last_lines(self) -> list[str]:
        """Of the code that printed last, each as it was last drawn."""
        lines = (line.rpartition("\r")[2] for line in self._tail.split("\n"))
        return [line for line in lines if line.strip()][-_TAIL_LINES:]

    def feed(self, data: bytes, now: float) -> list[Piece]:
        first, *rest = _LABEL.split(data)
        pieces = self._add(first)
        for name, text in zip(rest[::2], rest[1::2], strict=True):
            if (label := name.decode(errors="replace")) != self._label:
                pieces += self.end_line()
                self._label, self._tail = label, ""
            pieces += self._add(text)
        if now >= self.due or len(self._held) > _LONGEST_LINE:
            pieces += self._release(len(self._held.rstrip("\r")))  # a last CR may be half of a CRLF
        if self._held.strip("\r"):
            patience = _REDRAW_PATIENCE_SECONDS if "\r" in self._held else _LINE_PATIENCE_SECONDS
            self.due = min(self.due, now + patience)
        return pieces

    def end_line(self) -> list[Piece]:
        self._held = (self._held + self._decoder.decode(b"", final=True)).rstrip("\r")
        if self._held or self._tail[-1:] not in ("", "\n"):
            self._held += "\n"
        return self._release(len(self._held))

    def _add(self, data: bytes) -> list[Piece]:
        self._held += self._decoder.decode(data)
        return self._release(self._held.rfind("\n") + 1) if b"\n" in data else []

    def _release(self, length: int) -> list[Piece]:
        text, self._held = self._held[:length].replace("\r\n", "\n"), self._held[length:]
        self._tail = (self._tail + text[-_TAIL_LENGTH:])[-_TAIL_LENGTH:]
        self.due = math.inf
        return [(self._label, text)] if text else []
