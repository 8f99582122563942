"""`Cluster`, with the arguments and attributes of Ray's."""

from __future__ import annotations

import os
from typing import Any

from tinyray import cluster_utils
from tinyray._compat.alias import arguments as ray_arguments
from tinyray._compat.alias.top import LATEST_CLUSTER
from tinyray._wire.addresses import LOOPBACK

__all__ = ["Cluster", "cluster_not_supported"]

cluster_not_supported = False


class Cluster(cluster_utils.Cluster):
    redis_address = redis_username = redis_password = None
    webui_url = ""
    connected = False

    def __init__(self, *args: Any, enable_token_auth: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)

    @property
    def gcs_address(self) -> str | None:
        return self.address

    def connect(self, namespace: str | None = None) -> None:
        super().connect(namespace)
        self.connected = True

    def add_node(self, wait: bool = True, **given: Any) -> cluster_utils.Node:
        arguments = ray_arguments.translate(given, lambda name: TypeError(f"add_node() takes no {name!r}"))
        node = super().add_node(wait, **arguments)
        assert self.address is not None
        os.environ[LATEST_CLUSTER] = self.address

        def kill(check_alive: bool = True, allow_graceful: bool = False, wait: bool = True) -> None:
            self.remove_node(node, allow_graceful)

        vars(node).update(
            address=self.address,
            gcs_address=self.address,
            node_ip_address=LOOPBACK,
            kill_raylet=kill,
            kill_all_processes=kill,
            any_processes_alive=lambda: node in self.list_all_nodes(),
        )
        return node

    def remaining_processes_alive(self) -> bool:
        """A node is no process of its own, so none dies unless it is removed."""
        return True

    def shutdown(self) -> None:
        if self.address and os.environ.get(LATEST_CLUSTER) == self.address:
            del os.environ[LATEST_CLUSTER]
        super().shutdown()
