"""A note of each node process that runs on this host, by which commands and `"auto"` find them."""

from __future__ import annotations

import contextlib
import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tinyray._wire.access import home, private_folder

ADDRESS_VARIABLE = "TINYRAY_ADDRESS"

logger = logging.getLogger("tinyray")


class Entry(NamedTuple):
    pid: int
    born: int  # in clock ticks since the boot, which tells it from a later process with that pid
    address: str  # of its cluster
    is_head: bool

    @property
    def is_running(self) -> bool:
        return _birth(self.pid) == self.born


@contextlib.contextmanager
def registered(address: str, *, is_head: bool) -> Iterator[None]:
    entry = Entry(os.getpid(), _birth(os.getpid()) or 0, address, is_head)
    path = home() / "nodes" / f"{_host()}-{entry.pid}-{entry.born}.json"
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
    for path in (home() / "nodes").glob(f"{_host()}-*.json"):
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


def _host() -> str:
    """Hosts and containers may share a home directory, and a pid means nothing in another."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}-{os.stat('/proc/self/ns/pid').st_ino}"


def _birth(pid: int) -> int | None:
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    return None if fields[0] == b"Z" else int(fields[19])
