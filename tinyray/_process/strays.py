"""In the spawner: ends what a dead worker has left running, before anyone hears that it is dead."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Set
from dataclasses import dataclass

from tinyray._process import child_setup, descriptors, keeper, syscalls

_PATIENCE_SECONDS = 0.5


@dataclass(eq=False)
class _Cleanup:
    """Resource trackers that are unlinking what their workers left to them."""

    trackers: set[int]
    deadline: float
    when_done: Callable[[], None]


class Strays:
    def __init__(self) -> None:
        self._cleanups: list[_Cleanup] = []

    def reaped(self, pid: int) -> None:
        for cleanup in self._cleanups:
            cleanup.trackers.discard(pid)

    def end(self, dead: frozenset[int], living: Set[int], marks: Set[int], then: Callable[[], None]) -> None:
        """Kill each child that is not `living` and has none of the `marks`. It waits for no tracker."""
        known = set(living).union(*(cleanup.trackers for cleanup in self._cleanups))
        give_up = time.monotonic() + _PATIENCE_SECONDS  # SIGCHLD brings us back for a slow one
        while True:
            children = (pid for pid in keeper.children(os.getpid()) if pid not in known)
            killed, trackers = keeper.kill_orphans(
                [p for p in children if child_setup.mark_of(p) not in marks], dead
            )
            for pid in killed:
                _reap_by(pid, give_up)
            if not killed or time.monotonic() > give_up:
                break
        self._cleanups.append(
            _Cleanup(set(trackers), time.monotonic() + keeper.TRACKER_PATIENCE_SECONDS, then)
        )
        for cleanup in [cleanup for cleanup in self._cleanups if not cleanup.trackers]:
            self._cleanups.remove(cleanup)
            cleanup.when_done()

    def kill_overdue(self, now: float) -> list[float]:
        """Return the time that is left to the others."""
        for cleanup in self._cleanups:
            for pid in cleanup.trackers if cleanup.deadline <= now else ():
                keeper.signal_child(pid)
        return [cleanup.deadline - now for cleanup in self._cleanups if cleanup.deadline > now]


def _reap_by(pid: int, deadline: float) -> None:
    fd = syscalls.pidfd_open(pid)
    descriptors.wait_readable(fd, deadline - time.monotonic())
    os.close(fd)
    os.waitpid(pid, os.WNOHANG)
