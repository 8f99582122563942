"""Which cluster to look at."""

from __future__ import annotations

import os

from tinyray._node import registry
from tinyray._node.discovery import embedded_clusters


def find_any_cluster(address: str | None, pid: int | None = None) -> str:
    """As `init("auto")` would, but if `tinyray start` has started none, then one that is inside a script."""
    is_named = {address, os.environ.get(registry.ADDRESS_VARIABLE)} - {None, "", "auto"}
    if pid is None and (is_named or registry.running_nodes()):
        return registry.find_cluster(address)
    found = {address: host for address, host in embedded_clusters().items() if pid in (None, host)}
    if len(found) > 1:
        choices = "".join(f"\n  --pid {host}  or  --address {address}" for address, host in found.items())
        raise ConnectionError(f"several scripts on this host run a cluster. Choose one:{choices}")
    if not found and pid is not None:
        raise ConnectionError(f"process {pid} runs no cluster: give the pid of the script that called init()")
    if not found:
        raise ConnectionError(
            "no cluster runs on this host, in a script or from `tinyray start`: give --address"
        )
    return next(iter(found))
