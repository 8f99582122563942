"""What the fixtures do for one run of pytest."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from types import ModuleType
from typing import Any

import cloudpickle
import pytest

from tinyray._api import checks, node_options
from tinyray._model.log_options import CAPTURE_RECORDS, CAPTURE_VARIABLE
from tinyray._process import machine
from tinyray._process.tree import ProcessTree
from tinyray.testing._node import check_node_list
from tinyray.testing._report import ClusterReport
from tinyray.testing._sandbox import Sandbox

_JOB_OPTIONS = ("namespace", "strict")
_CLUSTER_OPTIONS = ("nodes", *node_options.SETTINGS)
_EXPLORE_OPTIONS = ("runs", "seed", "crashes", "crash_anything", "nodes")

Node = pytest.Item | pytest.Collector


class Run:
    def __init__(self) -> None:
        machine.raise_descriptor_limit()
        self.tree = ProcessTree()
        self._shared: Sandbox | None = None

    def close(self) -> None:
        with contextlib.closing(self.tree):
            self._drop_shared()

    def fresh(self, item: pytest.Item, **defaults: Any) -> Iterator[Sandbox]:
        job, shape = job_and_cluster_options(item, defaults)
        with Sandbox(self.tree, **shape) as cluster:
            problems = yield from _run_job(item, cluster, job)
        fail_for_leftovers(problems)

    def shared(self, item: pytest.Item) -> Iterator[Sandbox]:
        job, shape = job_and_cluster_options(item, {})
        if shape:
            raise ValueError(f"{', '.join(shape)} cannot be set on the shared cluster: use tinyray_cluster")
        cluster = self._shared = self._shared or Sandbox(self.tree)
        problems = yield from _run_job(item, cluster, job)
        if problems or not cluster._has_only_a_live_head():  # the next test must not pay for this one
            self._drop_shared()
        fail_for_leftovers(problems)

    def _drop_shared(self) -> None:
        cluster, self._shared = self._shared, None
        if cluster:
            cluster.shutdown()


def explored(item: pytest.Function) -> Callable[..., None]:
    """What takes the place of a test that is marked `tinyray_explore`."""
    from tinyray.testing._explore.search import search

    test = item.obj
    vars(item)["runtest"] = functools.partial(_runtest_of(item), item)

    def explore_test(**fixtures: Any) -> None:
        __tracebackhide__ = True
        job, shape = job_and_cluster_options(item, {})
        options = _mark_options(
            item, "tinyray_explore", _EXPLORE_OPTIONS, {"nodes": shape.pop("nodes", None)}
        )
        if (seed := item.config.getoption("tinyray_seed")) is not None:
            options["seed"] = seed
        search(functools.partial(test, **fixtures), job | shape, **options)

    return explore_test


def _runtest_of(item: pytest.Function) -> Callable[..., None]:
    """The item's own `runtest`, except that pytest-asyncio's would hand the test to a real event loop."""
    return (
        pytest.Function.runtest if type(item).__module__.startswith("pytest_asyncio") else type(item).runtest
    )


def _mark_options(item: Node, name: str, known: Sequence[str], defaults: dict[str, Any]) -> dict[str, Any]:
    """The mark that is nearest to the test wins."""
    options = dict(defaults)
    for mark in reversed(list(item.iter_markers(name))):
        if mark.args:
            raise TypeError(f"pytest.mark.{name} takes only keyword arguments")
        options.update(mark.kwargs)
    for option in options.keys() - {*known}:
        raise TypeError(checks.unknown(f"an argument of pytest.mark.{name}", option, known))
    return options


def job_and_cluster_options(item: Node, defaults: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    options = _mark_options(item, "tinyray", (*_JOB_OPTIONS, *_CLUSTER_OPTIONS), defaults)
    checks.flag("strict", options.get("strict", False))
    check_node_list(options.get("nodes", [{}]))
    return {name: options.pop(name) for name in _JOB_OPTIONS if name in options}, options


def _run_job(item: pytest.Item, cluster: Sandbox, job: dict[str, Any]) -> Generator[Sandbox, None, list[str]]:
    assert cluster._embedded is not None
    vars(item)["_tinyray_report"] = ClusterReport(cluster._embedded)
    with _pickled_by_value(item), output_captured(item), cluster._job(**job) as problems:
        yield cluster
    return problems


def fail_for_leftovers(problems: list[str]) -> None:
    if problems:
        pytest.fail("\n  ".join(["the test left these behind:", *problems]), pytrace=False)


@contextlib.contextmanager
def output_captured(item: pytest.Item) -> Iterator[None]:
    """Workers get our log handler only if the test uses `caplog`, since it changes `basicConfig`."""
    wants_records = "caplog" in getattr(item, "fixturenames", ())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(CAPTURE_VARIABLE, CAPTURE_RECORDS if wants_records else "output")
        yield


@contextlib.contextmanager
def _pickled_by_value(item: pytest.Item) -> Iterator[None]:
    """Pickle test modules and conftests by value: a worker may be unable, or slow, to import them."""
    plugins = item.config.pluginmanager.get_plugins()
    modules = [p for p in plugins if isinstance(p, ModuleType) and _is_conftest(p)]
    with contextlib.ExitStack() as undo:
        for module in filter(None, [getattr(item, "module", None), *modules]):
            is_new = module.__name__ not in cloudpickle.list_registry_pickle_by_value()
            if is_new and sys.modules.get(module.__name__) is module:
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _is_conftest(module: ModuleType) -> bool:
    return (getattr(module, "__file__", None) or "").endswith("/conftest.py")
