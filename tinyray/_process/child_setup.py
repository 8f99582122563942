"""What a new child of the spawner does first, so that it and all that it starts can be ended."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import traceback
from collections.abc import Callable
from typing import NoReturn

from tinyray._process import keeper, procfs

Entry = Callable[[int], object]  # a worker's code, which is given the file that it shares with its raylet

# A worker's mark is a random number that tells which worker an orphan came from. It is kept in a limit that
# Linux no longer enforces. Unlike a variable or a descriptor, that survives fork, exec, setsid and a daemon's
# clean-up alike.
_MARK_LIMIT = 10  # RLIMIT_LOCKS


def new_mark() -> int:
    return 1 << 40 | int.from_bytes(os.urandom(5))


def mark_of(pid: int) -> int | None:
    try:
        return resource.prlimit(pid, _MARK_LIMIT)[0]
    except OSError:
        return None


def attach_to_spawner(spawner: int, mark: int, name: bytes) -> None:
    os.setpgid(0, 0)
    keeper.prctl(keeper.PR_SET_PDEATHSIG, signal.SIGKILL)
    keeper.set_name(name)
    if os.getppid() != spawner:
        os._exit(1)
    with contextlib.suppress(ValueError):  # without a mark, its orphans are killed when any worker ends
        resource.setrlimit(_MARK_LIMIT, (mark, resource.getrlimit(_MARK_LIMIT)[1]))


def become_worker(
    spawner: int, mark: int, fds: list[int], entry: Entry, announce: Callable[[], object] | None = None
) -> NoReturn:
    try:
        shared_fd, *streams = fds
        attach_to_spawner(spawner, mark, b"tinyray-worker")
        if announce:
            announce()
        procfs.volunteer_for_oom_killer()
        for number, fd in enumerate(streams, 1):
            os.dup2(fd, number)
            os.close(fd)
        os.set_inheritable(shared_fd, False)
        entry(shared_fd)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
