"""Lets a raylet take a lease back without the help of the worker or of the lease's holder.

The raylet and a worker share one file offset, which the kernel adds to atomically. Its high bits are a
generation, and its low bits count half-tasks: one is added when a task starts and one when it ends. A
lease is good for one generation. Revoking adds one to the generation, which in a single step tells the
raylet how many tasks had started and tells the worker to start no more.
"""

from collections.abc import Callable
from os import SEEK_CUR
from typing import NamedTuple

_COUNT_BITS = 36
_GENERATION = 1 << _COUNT_BITS


class Tally(NamedTuple):
    generation: int
    finished: int
    running: bool

    @property
    def started(self) -> int:
        return self.finished + self.running


class Claims:
    def __init__(self, seek: Callable[[int, int], int]) -> None:
        """`seek` is `lseek` bound to the shared descriptor."""
        self._seek = seek

    def stands(self, generation: int) -> bool:
        return self._seek(0, SEEK_CUR) >> _COUNT_BITS == generation

    def start(self, generation: int) -> bool:
        """Claim the right to run one task. For a moment, even a claim that fails looks like a task."""
        if self._seek(1, SEEK_CUR) >> _COUNT_BITS == generation:
            return True
        self._seek(-1, SEEK_CUR)
        return False

    def finish(self, generation: int) -> bool:
        """End the running task, and say whether its lease still stands."""
        return self._seek(1, SEEK_CUR) >> _COUNT_BITS == generation

    def read(self) -> Tally:
        return _tally(self._seek(0, SEEK_CUR))

    def revoke(self) -> Tally:
        return _tally(self._seek(_GENERATION, SEEK_CUR))


def _tally(offset: int) -> Tally:
    generation, halves = divmod(offset, _GENERATION)
    return Tally(generation, halves // 2, halves % 2 == 1)
