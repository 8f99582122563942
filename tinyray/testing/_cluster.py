"""A cluster whose nodes a test can add and remove."""

from __future__ import annotations

import atexit
import contextlib
import os
from typing import TYPE_CHECKING, Any, Self

from tinyray._api import checks, node_options, session, worker
from tinyray._boundary import refuse_gevent
from tinyray._model.settings import Settings
from tinyray._process import machine
from tinyray.testing._node import Node

if TYPE_CHECKING:
    from tinyray._process.tree import ProcessTree
    from tinyray.testing._faults.cluster import RelayedCluster
    from tinyray.testing._faults.injector import Faults

_NODE_DEFAULTS = {"num_cpus": 1, "num_gpus": 0}


class Cluster:
    """Several nodes inside this process.

    Each node is a raylet with its own resources, workers and store. The first is the head.

    Join it with `tinyray.init(address=cluster.address)`, from this process or another of the same user.
    """

    def __init__(
        self,
        initialize_head: bool = False,
        connect: bool = False,
        head_node_args: dict[str, Any] | None = None,
        shutdown_at_exit: bool = True,
    ) -> None:
        refuse_gevent()
        if connect and not initialize_head:
            raise RuntimeError("connect=True needs initialize_head=True")
        self.head_node: Node | None = None
        self.worker_nodes: set[Node] = set()
        self._embedded: RelayedCluster | None = None
        self._teardown = contextlib.ExitStack()
        self._pid = os.getpid()
        self._shutdown_at_exit = shutdown_at_exit
        if initialize_head:
            self.add_node(**(head_node_args or {}))
        if connect:
            self.connect((head_node_args or {}).get("namespace"))

    @property
    def address(self) -> str | None:
        """None until there is a head."""
        return self._embedded.address if self._embedded else None

    @property
    def faults(self) -> Faults:
        if self._embedded is None:
            raise RuntimeError("this cluster has no head to put faults in: call add_node() first")
        from tinyray.testing._faults.injector import Faults

        return Faults(self._embedded)

    def connect(self, namespace: str | None = None) -> None:
        if self.address is None:
            raise RuntimeError("this cluster has no head to connect to: call add_node() first")
        session.init(self.address, namespace=namespace, ignore_reinit_error=True, engine="tinyray")

    def add_node(self, wait: bool = True, **arguments: Any) -> Node:
        """Takes `init`'s arguments, with one CPU by default. The head's time limits hold for all nodes."""
        known = session.init.__kwdefaults__ or {}
        for name in arguments.keys() - known.keys():
            raise TypeError(checks.unknown("an argument of add_node()", name, known))
        given = {name: value for name, value in arguments.items() if value is not None}
        node_arguments = {name: given[name] for name in node_options.NODE_ARGUMENTS if name in given}
        resources = node_options.node_resources(**_NODE_DEFAULTS | node_arguments)
        settings = node_options.settings(**{name: given.get(name) for name in node_options.SETTINGS})
        self._embedded = self._embedded or self._start(settings)
        node = Node(self._embedded.add_node(*resources))
        if self.head_node is None:
            self.head_node = node
        else:
            self.worker_nodes.add(node)
        return node

    def remove_node(self, node: Node, allow_graceful: bool = True) -> None:
        """Return when the node's workers are gone. If graceful, they get `kill_timeout` for their hooks."""
        if self._embedded is None or node not in self.list_all_nodes():
            raise ValueError(f"{node!r} is not a node of this cluster")
        if (core := worker.find()) and core.me.node.ref.id == node.node_id:
            raise ValueError("this process's driver is attached to that node: call tinyray.shutdown() first")
        self._embedded.remove_node(node.node_id, graceful=allow_graceful)
        self.worker_nodes.discard(node)
        if node == self.head_node:
            self.shutdown()

    def list_all_nodes(self) -> list[Node]:
        return [node for node in (self.head_node, *self.worker_nodes) if node]

    def wait_for_nodes(self, timeout: float = 30) -> None:
        """Returns at once: a node has joined by the time that `add_node` returns."""

    def shutdown(self) -> None:
        """End every node, and first this process's session if it is on this cluster."""
        if os.getpid() != self._pid:
            return
        with self._teardown:
            if (core := worker.find()) and core.directory.gcs_address == self.address:
                assert self._embedded is not None
                self._embedded.clear_faults()
                session.shutdown()
            self._embedded = self.head_node = None
            self.worker_nodes.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    def _open_tree(self) -> ProcessTree:
        from tinyray._process.tree import ProcessTree

        return self._teardown.enter_context(contextlib.closing(ProcessTree()))

    def _start(self, settings: Settings) -> RelayedCluster:
        machine.raise_descriptor_limit()
        tree = self._open_tree()
        from tinyray.testing._faults.cluster import RelayedCluster

        if self._shutdown_at_exit:
            atexit.register(self.shutdown)
            self._teardown.callback(atexit.unregister, self.shutdown)
        cluster = self._teardown.enter_context(contextlib.closing(RelayedCluster(tree, settings)))
        session.own_clusters[cluster.address] = cluster.loop
        self._teardown.callback(session.own_clusters.pop, cluster.address)
        return cluster
