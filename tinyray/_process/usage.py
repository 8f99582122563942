"""How much memory and CPU workers use, each with all that it has started."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from tinyray._process import child_setup, keeper, procfs

_PARENT, _TIMES = 1, slice(11, 15)  # fields of /proc/PID/stat, after the name

# In /proc/PID/smaps, a mapping of shared memory other than the object store, and its kilobytes.
_SHARED = re.compile(
    rb" ...s \S+ \S+ \d+ +(?:/dev/zero|/dev/shm/|/SYSV|\[anon_shmem:|/memfd:(?!tinyray-)).*?\nPss: +(\d+)",
    re.S,
)


def process_trees(workers: Iterable[int]) -> dict[int, list[int]]:
    """Each worker, its descendants, and those whose parents have exited and left them to the spawner."""
    trees = {pid: [pid] for pid in workers}
    by_mark = {child_setup.mark_of(pid): tree for pid, tree in trees.items()}
    for spawner in {int(stat[_PARENT]) for stat in map(procfs.stat_fields, trees) if stat}:
        no_mark = None, child_setup.mark_of(spawner)
        for pid in keeper.children(spawner):
            if pid not in trees and (mark := child_setup.mark_of(pid)) in by_mark and mark not in no_mark:
                by_mark[mark].append(pid)
    for tree in trees.values():
        for pid in tree:
            tree += keeper.children(pid)
    return trees


def memory_bytes(pids: Iterable[int]) -> int:
    """A page that several processes share is divided among them.

    The object store and mapped files are left out, since no worker's end would free them.
    """
    total = 0
    for pid in pids:
        rollup = procfs.read(pid, "smaps_rollup")
        total += _kilobytes(rollup, b"Pss_Anon")
        if _kilobytes(rollup, b"Pss_Shmem"):
            total += sum(map(int, _SHARED.findall(procfs.read(pid, "smaps"))))
    return 1024 * total


def most_memory_bytes(pids: Iterable[int]) -> int:
    """A quick upper bound on `memory_bytes`, which walks every page at some milliseconds a gigabyte."""
    statuses = (procfs.read(pid, "status") for pid in pids)
    return 1024 * sum(_kilobytes(status, b"RssAnon") + _kilobytes(status, b"RssShmem") for status in statuses)


def cpu_seconds(pids: Iterable[int]) -> float:
    """Children that they have reaped count too."""
    ticks = sum(int(field) for pid in pids for field in procfs.stat_fields(pid)[_TIMES])
    return ticks / os.sysconf("SC_CLK_TCK")


def _kilobytes(text: bytes, field: bytes) -> int:
    found = re.search(rb"^" + field + rb":\s+(\d+) kB", text, re.M)
    return int(found[1]) if found else 0
