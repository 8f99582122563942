"""The fixtures whose one job lasts for a module or a whole run, so that tests can share its actors."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import pytest

from tinyray._api import session
from tinyray._process.tree import ProcessTree
from tinyray.testing._pytest import (
    _pickled_by_value,
    fail_for_leftovers,
    job_and_cluster_options,
    output_captured,
)
from tinyray.testing._report import ClusterReport
from tinyray.testing._sandbox import Sandbox


class LastingJob:
    def __init__(self, request: pytest.FixtureRequest, tree: ProcessTree) -> None:
        self._fixture = str(request.fixturename)
        self._node = request.node
        self._tree = tree
        within = [item for item in request.session.items if self._node in item.listchain()]
        self._tests = [item for item in within if self._serves(item)]
        if not self._tests:
            raise RuntimeError(
                f"{self._fixture} must be an argument of a test, or of a fixture that it takes"
            )
        if self._fixture == "tinyray_module" and any("tinyray_session" in _fixtures_of(t) for t in within):
            raise RuntimeError("the tests of one module can use tinyray_module or tinyray_session, not both")

    def run(self, running: list[LastingJob]) -> Iterator[Sandbox]:
        job, shape = job_and_cluster_options(self._node, {})
        with contextlib.ExitStack() as stack:
            if running:
                stack.enter_context(session.set_aside())
            cluster = stack.enter_context(Sandbox(self._tree, **shape))
            assert cluster._embedded is not None
            self._cluster = cluster._embedded
            for test in {getattr(test, "module", None): test for test in self._tests}.values():
                stack.enter_context(_pickled_by_value(test))
            with output_captured(max(self._tests, key=lambda test: "caplog" in _fixtures_of(test))):
                problems = stack.enter_context(cluster._job(**job))
            running.append(self)
            stack.callback(running.remove, self)
            yield cluster
        fail_for_leftovers(problems)

    @contextlib.contextmanager
    def during(self, test: pytest.Item) -> Iterator[None]:
        """A test that does not use the job cannot see it, and so may have a cluster of its own."""
        if not self._serves(test):
            with session.set_aside(), contextlib.ExitStack() as ending:
                ending.callback(session.shutdown)  # or a session that it left would never be shut down
                yield
            return
        if any(node not in self._node.listchain() for node, _ in test.iter_markers_with_node("tinyray")):
            raise ValueError(
                f"pytest.mark.tinyray cannot shape {self._fixture} from here, since other tests share it: "
                f"mark the whole module for tinyray_module, or call add_node() in a fixture"
            )
        vars(test)["_tinyray_report"] = ClusterReport(self._cluster)
        earlier = self._cluster.book.rules.copy()
        yield
        for rule in self._cluster.book.rules.copy().keys() - earlier.keys():
            rule.release()

    def _serves(self, test: pytest.Item) -> bool:
        return self._fixture in _fixtures_of(test)


def _fixtures_of(test: pytest.Item) -> list[str]:
    return list(getattr(test, "fixturenames", ()))
