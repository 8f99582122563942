"""What this process may use of the machine."""

import contextlib
import errno
import functools
import math
import mmap
import os
import resource
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from tinyray._process import procfs, syscalls

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_WANTED_DESCRIPTORS = 65_536
_WORKERS_SHARE = 0.7  # of the descriptor limit, past which no worker is started


def usable_cpus(root: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> int:
    cpus: float = len(os.sched_getaffinity(0))
    for group in _groups(root, membership, "cpu"):
        version_1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        match _numbers(group / "cpu.max") or version_1:
            case [quota, period]:
                cpus = min(cpus, quota / period)
    return max(1, math.floor(cpus))


@functools.cache
def usable_memory_bytes(root: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> int:
    limits = (limit for group in _limited_groups(root, membership) for limit in _memory_limit(group))
    return min(limits, default=_host_memory_bytes())


def memory_in_use(root: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> list[tuple[int, int]]:
    """The bytes in use and in all, of the host and of each cgroup with a limit. Cached files are free."""
    host = _counters(Path("/proc/meminfo"))
    found = [(1024 * (host["MemTotal:"] - host["MemAvailable:"]), 1024 * host["MemTotal:"])] if host else []
    for group in _limited_groups(root, membership):
        stat = _counters(group / "memory.stat")
        cached = sum(
            stat.get(f"total_{name}", stat.get(name, 0)) for name in ("active_file", "inactive_file")
        )
        used = _numbers(group / "memory.current") or _numbers(group / "memory.usage_in_bytes")
        found += [(amount - cached, limit) for amount in used if stat for limit in _memory_limit(group)]
    return found


def largest_mapped_file_bytes() -> int:
    """For each of the store's two files. Every process maps both whole, and needs room for its own data."""
    return min(_limit(resource.RLIMIT_AS) // 8, largest_file_bytes()) // mmap.PAGESIZE * mmap.PAGESIZE


def default_store_bytes(share: float) -> int:
    return min(int(usable_memory_bytes() * share), largest_mapped_file_bytes())


def check_store_fits(size: int) -> None:
    room = _limit(resource.RLIMIT_AS) * 7 // 8  # the rest is for the spill file
    for limit, flag in ((largest_file_bytes(), "-f"), (room, "-v")):
        if size > limit:
            raise ValueError(
                f"an object store of {size:,} bytes does not fit under `ulimit {flag}`, which leaves it "
                f"{limit:,}: raise that, or lower object_store_memory"
            )


def largest_file_bytes() -> int:
    return _limit(resource.RLIMIT_FSIZE)


def check_kernel() -> None:
    """Fail now, and with the reason, where a worker would later fail without one."""
    calls: dict[str, Callable[[], int]] = {
        "pidfd_open": lambda: syscalls.pidfd_open(os.getpid()),
        "memfd_create": lambda: syscalls.memfd_create("tinyray"),
    }
    for name, create in calls.items():
        try:
            os.close(create())
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                raise
            raise OSError(
                f"tinyray needs the system call {name}, which fails here ({error.strerror}): "
                "it takes Linux 5.3 or later, and a container or sandbox that allows the call"
            ) from None
    procfs.check_mounted()


def raise_descriptor_limit() -> None:
    """Each worker takes several descriptors, and the usual soft limit is only 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < min(hard, _WANTED_DESCRIPTORS):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, _WANTED_DESCRIPTORS), hard))


def check_spare_descriptors(newest: int) -> None:
    """Keep some for running workers. Linux hands out the lowest free number, so `newest` counts them."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if newest > limit * _WORKERS_SHARE:
        raise OSError(
            f"its node has too many open files, {newest} of {limit}: end some actors, or raise `ulimit -n`"
        )


def _limit(which: int) -> int:
    soft, _ = resource.getrlimit(which)
    return sys.maxsize if soft == resource.RLIM_INFINITY else soft


def _groups(root: Path, membership: Path, controller: str) -> Iterator[Path]:
    """This process's cgroups and their ancestors, any of which may set a limit."""
    with contextlib.suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = Path(name.lstrip("/"))
                yield from (root / controllers / path for path in (group, *group.parents))


def _host_memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _memory_limit(group: Path) -> list[int]:
    limits = _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    return [limit for limit in limits if limit < _host_memory_bytes()]


@functools.cache
def _limited_groups(root: Path, membership: Path) -> list[Path]:
    return list(filter(_memory_limit, _groups(root, membership, "memory")))


def _counters(path: Path) -> dict[str, int]:
    """From lines that each start with a name and a number. Empty if the file cannot be read."""
    try:
        return {words[0]: int(words[1]) for words in map(str.split, path.read_text().splitlines())}
    except OSError:
        return {}


def _numbers(path: Path) -> list[int]:
    """Empty when the file is missing or says that there is no limit."""
    try:
        words = path.read_text().split()
    except OSError:
        return []
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []
