"""How commands find a cluster that is inside a script.

The cluster binds an abstract socket whose name holds its address. Linux lists such names, and drops each
with its process, so that not even SIGKILL leaves anything behind.
"""

from __future__ import annotations

import os
import re
import socket

from tinyray._process import descriptors
from tinyray._process.forks import closed_in_forks


def announce_cluster(address: str) -> socket.socket:
    sock = closed_in_forks(socket.socket(socket.AF_UNIX))
    sock.bind(descriptors.local_address(f"tinyray-cluster/{os.geteuid()}/{os.getpid()}/{address}"))
    return sock


def embedded_clusters() -> dict[str, int]:
    """This user's addresses and their pids. Anybody can bind such a name, but the handshake checks whose."""
    ours = re.compile(rf"tinyray-cluster/{os.geteuid()}/(\d+)/(unix:[\w+-]+)", re.ASCII)
    return {found[2]: int(found[1]) for found in map(ours.fullmatch, descriptors.local_names()) if found}
