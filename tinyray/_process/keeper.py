"""The top of the process tree: it forks the spawner, and sweeps up should the spawner be killed.

It runs as a script and imports nothing of tinyray, to stay small. The spawner shares its sweeping.
"""

from __future__ import annotations

import ctypes
import os
import signal
import sys

OUTLIVE_VARIABLE = "TINYRAY_OUTLIVE_WORKER"
PATH_VARIABLE = "_TINYRAY_SPAWNER_PATH"
SCRATCH_VARIABLE = "_TINYRAY_SCRATCH"  # a directory that workers may create, and that ends with them

PR_SET_PDEATHSIG = 1
PR_SET_NAME = 15
PR_SET_CHILD_SUBREAPER = 36

_libc = ctypes.CDLL(None, use_errno=True)


def prctl(option: int, value: int | bytes) -> None:
    argument = ctypes.c_ulong(value) if isinstance(value, int) else value
    if _libc.prctl(option, argument, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "prctl failed")


def children(known: frozenset[int] = frozenset()) -> list[int]:
    """This process's children, apart from `known`."""
    me = os.getpid()
    try:
        with open(f"/proc/{me}/task/{me}/children") as listing:
            return [pid for pid in map(int, listing.read().split()) if pid not in known]
    except FileNotFoundError:  # not every kernel has that file
        everyone = (int(name) for name in os.listdir("/proc") if name.isdigit())
        return [pid for pid in everyone if pid not in known and _is_child(pid)]


def _is_child(pid: int) -> bool:
    try:
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def is_spared(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/environ", "rb") as environment:
            return f"{OUTLIVE_VARIABLE}=1".encode() in environment.read().split(b"\0")
    except OSError:
        return False


def kill_child(pid: int) -> bool:
    """An unreaped child keeps its pid, so neither signal can hit a stranger."""
    try:
        os.kill(pid, signal.SIGKILL)
        os.killpg(pid, signal.SIGKILL)
    except ProcessLookupError:  # it leads no group
        pass
    except PermissionError:  # it runs as another user
        return False
    return True


def sweep() -> None:
    """Kill and reap until no child is left. Each death hands its own children to this process."""
    while doomed := [pid for pid in children() if not is_spared(pid) and kill_child(pid)]:
        for pid in doomed:
            os.waitpid(pid, 0)
    if os.path.isdir(scratch := os.environ.get(SCRATCH_VARIABLE, "")):
        __import__("shutil").rmtree(scratch, ignore_errors=True)


def main() -> None:
    control_fd, owner_fd, entry = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
    # Ignored and blocked signals survive exec.
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    temporary = os.path.abspath(os.environ.get("TMPDIR") or "/tmp")
    os.environ[SCRATCH_VARIABLE] = f"{temporary}/tinyray-packages-{os.urandom(8).hex()}"
    spawner = os.fork()
    if spawner == 0:
        sys.path[:] = os.environ.pop(PATH_VARIABLE).split("\n")
        __import__("tinyray._process.spawner", fromlist=["main"]).main(control_fd, owner_fd, entry)
    os.close(control_fd)
    prctl(PR_SET_NAME, b"tinyray-keeper")
    os.waitpid(spawner, 0)
    sweep()
    os._exit(0)


if __name__ == "__main__":
    main()
