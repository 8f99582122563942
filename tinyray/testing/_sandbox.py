"""A cluster on a shared spawner, and the jobs that tests run on it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tinyray._api import session, worker
from tinyray._process.tree import ProcessTree
from tinyray.testing._audit import Audit
from tinyray.testing._cluster import Cluster
from tinyray.testing._strict import LooseEnds

DEFAULT_NODES = ({"num_cpus": 2},)


class Sandbox(Cluster):
    """Starting a spawner is most of the cost of a cluster, so the whole run shares one."""

    def __init__(
        self, tree: ProcessTree, nodes: Sequence[Mapping[str, Any]] = DEFAULT_NODES, **limits: float
    ) -> None:
        super().__init__()
        self._tree = tree
        with contextlib.ExitStack() as on_error:
            on_error.callback(self.shutdown)
            for node in nodes:
                self.add_node(**{**limits, **node})
            on_error.pop_all()

    def _open_tree(self) -> ProcessTree:
        return self._tree

    def _has_only_a_live_head(self) -> bool:
        nodes = list(self._embedded.gcs.nodes.all.values()) if self._embedded else []
        return len(nodes) == 1 and nodes[0].alive

    @contextlib.contextmanager
    def _job(self, namespace: str | None = None, strict: bool = False) -> Iterator[list[str]]:
        """Run the block as a new job. Afterwards, the list names what the job left behind."""
        assert self._embedded is not None
        if session.is_initialized():
            raise RuntimeError(
                "tinyray is already initialized: use one tinyray fixture in a test, and end each init() "
                "of your own with shutdown()"
            )
        audit = Audit(self._embedded, self._tree)
        problems: list[str] = []
        session.init(self.address, namespace=namespace, engine="tinyray")
        with contextlib.ExitStack() as ending:
            ending.callback(lambda: problems.extend(audit.leaks(is_up=self._embedded is not None)))
            ending.callback(session.shutdown)
            ending.callback(self._embedded.clear_faults)
            if strict:
                loose_ends = LooseEnds(worker.require(), self._embedded)
                ending.callback(lambda: problems.extend(loose_ends.find()))
            yield problems
