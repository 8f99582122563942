"""A provider whose machines are node processes on the head's host."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from tinyray._autoscaler.provider import NodeProvider, NodeType
from tinyray._model.resources import to_amounts
from tinyray._node import registry
from tinyray._node.plan import NODE_MODULE, NodePlan, start_node
from tinyray._process import machine, procfs

_STORE_SHARE = 0.1  # of the memory, which these nodes share
_GRACE_SECONDS = 2


class LocalNodeProvider(NodeProvider):
    """It finds its nodes by a tag in their command lines, so a head with an empty disk finds them too."""

    def __init__(self, address: str, options: Mapping[str, Any]) -> None:
        super().__init__(address, options)
        self._prefix = f"autoscaled/{address}/"
        self._children: list[int] = []

    def create_node(self, launch_id: str, node_type: NodeType, labels: Mapping[str, str]) -> None:
        store = node_type.object_store_memory or machine.default_store_bytes(_STORE_SHARE)
        resources = to_amounts({**node_type.resources, "object_store_memory": store})
        plan = NodePlan(resources, store, address=self.address, labels=dict(labels))
        self._children.append(start_node(plan, tag=f"{self._prefix}{node_type.name}/{launch_id}").pid)

    def list_nodes(self) -> dict[str, str]:
        for pid in list(self._children):
            if os.waitpid(pid, os.WNOHANG)[0]:
                self._children.remove(pid)
        return {launch_id: kind for launch_id, (kind, _) in self._find().items()}

    def terminate_node(self, launch_id: str) -> None:
        if found := self._find().get(launch_id):
            registry.end_nodes([found[1]], _GRACE_SECONDS)

    def _find(self) -> dict[str, tuple[str, registry.Entry]]:
        found = {}
        for pid in procfs.all_pids():
            words = procfs.command_line(pid)
            is_ours = NODE_MODULE in words[2:4] and words[-1].startswith(self._prefix)
            # In another network namespace, the same address is another cluster's.
            if is_ours and procfs.shares_user_and_network(pid):
                kind, _, launch_id = words[-1].removeprefix(self._prefix).partition("/")
                found[launch_id] = kind, registry.describe(pid, self.address, is_head=False)
        return found
