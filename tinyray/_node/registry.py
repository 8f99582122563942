"""A note of each node process that runs on this host, by which commands and `"auto"` find them."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import signal
import time
from collections.abc import Collection, Iterator
from typing import NamedTuple

from tinyray._process import descriptors, procfs, syscalls
from tinyray._wire.access import home, private_folder

ADDRESS_VARIABLE = "TINYRAY_ADDRESS"

_KILL_PATIENCE_SECONDS = 5

logger = logging.getLogger("tinyray")


class Entry(NamedTuple):
    pid: int
    born: int  # in clock ticks since the boot, which tells it from a later process with that pid
    address: str  # of its cluster
    is_head: bool

    @property
    def is_running(self) -> bool:
        return procfs.start_time(self.pid) == self.born


def describe(pid: int, address: str, *, is_head: bool) -> Entry:
    return Entry(pid, procfs.start_time(pid) or 0, address, is_head)


@contextlib.contextmanager
def registered(address: str, *, is_head: bool) -> Iterator[None]:
    entry = describe(os.getpid(), address, is_head=is_head)
    # Hosts and containers may share a home directory.
    path = home() / "nodes" / f"{procfs.pid_space()}-{entry.pid}-{entry.born}.json"
    try:
        private_folder("nodes")
        path.write_text(json.dumps(entry._asdict()))
    except OSError as error:
        logger.warning("`tinyray stop` will not find this node: %s", error)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            path.unlink()


def running_nodes() -> list[Entry]:
    """The oldest first. Notes that killed nodes left are removed."""
    entries = []
    for path in (home() / "nodes").glob(f"{procfs.pid_space()}-*.json"):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # being written, or not a note
            fields = json.loads(path.read_text())
            entry = Entry(*(fields[name] for name in Entry._fields))
            if entry.is_running:
                entries.append(entry)
            else:
                path.unlink()
    return sorted(entries, key=lambda entry: entry.born)


def find_cluster(address: str | None) -> str:
    """`None` and `"auto"` stand for `TINYRAY_ADDRESS`, or else the cluster that has a node on this host."""
    if address in (None, "auto"):
        address = os.environ.get(ADDRESS_VARIABLE) or "auto"
    if address != "auto":
        return str(address)
    nodes = running_nodes()
    # A head's nodes may know it by another name.
    found = sorted({node.address for node in [node for node in nodes if node.is_head] or nodes})
    if not found:
        raise ConnectionError(
            "no cluster runs on this host: start one with `tinyray start --head`, or give its address"
        )
    if len(found) > 1:
        raise ConnectionError(f"several clusters run on this host: give one address of {', '.join(found)}")
    return found[0]


def end_nodes(nodes: list[Entry], grace_seconds: float) -> None:
    """SIGTERM, and after the grace SIGKILL. Return when they have exited."""
    with contextlib.ExitStack() as opened:
        watched: dict[int, int] = {}
        for node in nodes:
            with contextlib.suppress(ProcessLookupError):
                fd = syscalls.pidfd_open(node.pid)
                opened.callback(os.close, fd)
                if node.is_running:  # looked at after the opening, so the descriptor is of no stranger
                    watched[fd] = node.pid
        left = list(watched)
        if grace_seconds:
            left = _signal_and_wait(left, (signal.SIGTERM, signal.SIGCONT), grace_seconds)
        if left := _signal_and_wait(left, (signal.SIGKILL,), _KILL_PATIENCE_SECONDS):
            raise TimeoutError(f"SIGKILL has not ended processes {[watched[fd] for fd in left]}")


def _signal_and_wait(pidfds: Collection[int], signals: tuple[int, ...], seconds: float) -> list[int]:
    """Return those that still run."""
    deadline = time.monotonic() + seconds
    for fd in pidfds:
        for number in signals:
            with contextlib.suppress(ProcessLookupError):
                syscalls.pidfd_send_signal(fd, number)
    return [fd for fd in pidfds if not descriptors.wait_readable(fd, deadline - time.monotonic())]
