"""Folds a line that several workers print into its first copy and a count. It does no I/O."""

from __future__ import annotations

from collections import OrderedDict
from typing import NamedTuple

WINDOW_SECONDS = 5.0

_MOST_LINES = 10_000
_LONGEST_LINE = 1000


class Summary(NamedTuple):
    stream: int
    text: str


class _Seen:
    __slots__ = ("folded", "mark", "until", "workers")

    def __init__(self, worker_id: str, until: float) -> None:
        self.workers = {worker_id}
        self.until = until
        self.folded = 0
        self.mark = ""  # of the latest copy


class LineFolder:
    """A line that only one worker repeats is never folded."""

    def __init__(self) -> None:
        self._seen: OrderedDict[tuple[int, str], _Seen] = OrderedDict()
        self._summaries: list[Summary] = []
        self.is_holding = False

    def admit(self, worker_id: str, stream: int, mark: str, now: float, line: str) -> bool:
        """Say whether to show this line now."""
        seen = self._seen.get((stream, line))
        if seen is None:
            if line.strip() and len(line) <= _LONGEST_LINE:
                self._seen[stream, line] = _Seen(worker_id, now + WINDOW_SECONDS)
                if len(self._seen) > _MOST_LINES:
                    self._forget_oldest()
            return True
        seen.workers.add(worker_id)
        if len(seen.workers) == 1:
            return True
        seen.folded += 1
        seen.mark = mark
        self.is_holding = True
        return False

    def expire(self, now: float) -> list[Summary]:
        """Forget the lines whose time is up, and return what stands for their folded copies."""
        while self._seen and next(iter(self._seen.values())).until <= now:
            self._forget_oldest()
        self.is_holding = self.is_holding and bool(self._seen)
        summaries, self._summaries = self._summaries, []
        return summaries

    def _forget_oldest(self) -> None:
        (stream, line), seen = self._seen.popitem(last=False)
        if seen.folded:
            count = f" [repeated {seen.folded}x across {len(seen.workers)} workers]" * (seen.folded > 1)
            self._summaries.append(Summary(stream, f"{seen.mark}{line}{count}\n"))
