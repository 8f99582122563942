"""Puts the text of several writers on one stream, with each line marked by its writer. It does no I/O."""

import re
from collections.abc import Callable, Hashable

_SEGMENT = re.compile(r"\r[^\r\n]*\n?|[^\r\n]+\n?|\n")


class MarkedLines:
    """A writer may leave a line unfinished, or redraw it after a carriage return, as a progress bar does."""

    def __init__(self) -> None:
        self._writer: Hashable | None = None  # of the unfinished line
        self._bar_width = 0  # of that line, if it is being redrawn
        self._interrupted: set[Hashable] = set()

    def add(self, writer: Hashable, mark: str, text: str, keep: Callable[[str], bool] | None = None) -> str:
        """Return what to write. `keep` is asked about each line that comes whole."""
        first, _, rest = text.partition("\n")
        whole, found, last = rest.rpartition("\n")
        if keep or not found or "\r" in whole:
            return self._add_each(writer, mark, text, keep)
        start = self._add_each(writer, mark, f"{first}\n") + self.end()
        middle = whole.replace("\n", f"\n{mark}")  # a flood of lines must not slow the cluster's thread
        return f"{start}{mark}{middle}\n{self._add_each(writer, mark, last)}"

    def _add_each(
        self, writer: Hashable, mark: str, text: str, keep: Callable[[str], bool] | None = None
    ) -> str:
        parts = []
        for segment in _SEGMENT.findall(text):
            is_redraw, is_finished = segment[0] == "\r", segment[-1] == "\n"
            body = segment.strip("\r\n")
            if writer == self._writer:
                line = f"\r{mark}{body}" if is_redraw else body
            else:
                if writer in self._interrupted:
                    self._interrupted.remove(writer)
                    if segment == "\n":
                        continue
                elif keep and is_finished and not is_redraw and not keep(body):
                    continue
                width, line_end = self._bar_width, self.end()
                # Bars share a line, or two of them would flood the terminal.
                line = "\r" + (mark + body).ljust(width) if is_redraw and width else line_end + mark + body
            parts.append(line + "\n" * is_finished)
            self._writer = None if is_finished else writer
            self._bar_width = len(mark + body) if is_redraw and not is_finished else 0
        return "".join(parts)

    def end(self) -> str:
        """Return what to write so that something else can begin a line."""
        if self._writer is None:
            return ""
        self._interrupted.add(self._writer)
        self._writer, self._bar_width = None, 0
        return "\n"
