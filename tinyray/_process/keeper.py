"""The top of the process tree: it forks the spawner, and sweeps up should the spawner be killed.

It runs as a script and imports nothing of tinyray, to stay small. The spawner shares its sweeping.
"""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import time

OUTLIVE_VARIABLE = "TINYRAY_OUTLIVE_WORKER"
PATH_VARIABLE = "_TINYRAY_SPAWNER_PATH"
SCRATCH_VARIABLE = "_TINYRAY_SCRATCH"  # a directory that workers may create, and that ends with them

PR_SET_PDEATHSIG = 1
PR_SET_NAME = 15
PR_SET_CHILD_SUBREAPER = 36

TRACKER_PATIENCE_SECONDS = 2.0

_TRACKER_COMMAND = b"resource_tracker import main"  # multiprocessing's, and the copy in loky and joblib
_PARENT, _GROUP, _FLAGS = 1, 2, 6  # fields of /proc/PID/stat, after the name
_EXITING = 4  # PF_EXITING

_libc = ctypes.CDLL(None, use_errno=True)


def prctl(option: int, value: int | bytes) -> None:
    argument = ctypes.c_ulong(value) if isinstance(value, int) else value
    if _libc.prctl(option, argument, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "prctl failed")


def set_name(name: bytes) -> None:
    prctl(PR_SET_NAME, name)


def children(parent: int) -> list[int]:
    if not os.path.exists("/proc/thread-self/children"):  # not every kernel has that file
        everyone = (int(name) for name in _listed("/proc") if name.isdigit())
        return [pid for pid in everyone if _status(pid, _PARENT) == parent]
    threads = _listed(f"/proc/{parent}/task")
    return [int(pid) for thread in threads for pid in _read(f"{parent}/task/{thread}/children").split()]


def is_spared(pid: int) -> bool:
    return f"{OUTLIVE_VARIABLE}=1".encode() in _read(f"{pid}/environ").split(b"\0")


def is_resource_tracker(pid: int) -> bool:
    """Such a process unlinks the shared memory and semaphores of those that use it, once they are dead."""
    for _ in range(100):  # in the middle of an exec, a process has no command line
        if (command := _read(f"{pid}/cmdline")) or _status(pid, _FLAGS, _EXITING) & _EXITING:
            break
        time.sleep(0.001)
    words = command.split(b"\0")
    return words[-3:-2] == [b"-c"] and words[-2].startswith(b"from ") and _TRACKER_COMMAND in words[-2]


def signal_child(pid: int, number: int = signal.SIGKILL) -> bool:
    """An unreaped child keeps its pid, so this cannot hit a stranger."""
    try:
        os.kill(pid, number)
    except PermissionError:  # it runs as another user
        return False
    return True


def kill_orphans(orphans: list[int], dead: frozenset[int] = frozenset()) -> tuple[list[int], list[int]]:
    """Return those of these children that got SIGKILL, and the resource trackers, which end by themselves.

    A group that one of them or of the `dead` leads goes in one step, unless a tracker is in it.
    """
    groups = {pid: os.getpgid(pid) for pid in orphans}
    doomed = {pid for pid in orphans if groups[pid] == pid and not is_spared(pid)}
    doomed |= dead.intersection(groups.values())
    if doomed:
        doomed -= _groups_with_trackers(orphans)
        # A parent that died during that walk has handed its children to this process.
        doomed -= _groups_with_trackers([pid for pid in children(os.getpid()) if os.getpgid(pid) in doomed])
    trackers = [pid for pid in orphans if is_resource_tracker(pid) and signal_child(pid, signal.SIGCONT)]
    rest = [pid for pid in orphans if pid not in trackers and (groups[pid] in doomed or not is_spared(pid))]
    for group in doomed:
        try:
            os.killpg(group, signal.SIGKILL)
        except (ProcessLookupError, PermissionError):
            continue
    return [pid for pid in rest if signal_child(pid)], trackers


def _groups_with_trackers(roots: list[int]) -> set[int]:
    groups, family = set(), list(roots)
    for pid in family:
        family += children(pid)
        if is_resource_tracker(pid):
            groups.add(_status(pid, _GROUP))
    return groups


def _status(pid: int, field: int, when_gone: int = 0) -> int:
    fields = _read(f"{pid}/stat").rpartition(b")")[2].split()
    return int(fields[field]) if fields else when_gone


def _read(path: str) -> bytes:
    try:
        with open(f"/proc/{path}", "rb") as file:
            return file.read()
    except OSError:  # the process is gone
        return b""


def _listed(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except OSError:
        return []


def sweep() -> None:
    """Kill and reap until no child is left. Each death hands its own children to this process."""
    give_up = None
    while True:
        killed, trackers = kill_orphans(children(os.getpid()))
        if not killed:
            if not trackers:
                break
            give_up = give_up or time.monotonic() + TRACKER_PATIENCE_SECONDS
            if time.monotonic() > give_up:
                killed = list(filter(signal_child, trackers))
            time.sleep(0.002)
        for pid in killed:
            os.waitpid(pid, 0)


def remove_scratch() -> None:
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
    set_name(b"tinyray-keeper")
    os.waitpid(spawner, 0)
    sweep()
    remove_scratch()
    os._exit(0)


if __name__ == "__main__":
    main()
