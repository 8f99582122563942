"""Runs one Dask graph. Dask's own bookkeeping chooses the order, with refs in the place of values.

Only tasks whose inputs are ready are submitted, and only a few more than can run. If the whole graph were
submitted at once, every input would be loaded before the first was used and freed.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping
from typing import Any

import dask
from dask._task_spec import convert_legacy_graph
from dask.callbacks import local_callbacks, unpack_callbacks
from dask.core import flatten
from dask.local import finish_task, nested_get, start_state_from_dask
from dask.order import order
from dask.task_spec import Alias, DataNode, Task
from dask.utils import key_split

from tinyray._api.cluster_info import cluster_resources, nodes
from tinyray._api.decorator import remote
from tinyray._api.objects import cancel, get, put, wait
from tinyray._core_worker.ref import ObjectRef
from tinyray.exceptions import RayError
from tinyray.util._captured import capture

_TASKS_PER_CPU = 3
_RECOUNT_SECONDS = 1


@remote
def _run_task(task: Any, keys: list[Any], *values: Any) -> tuple[Any, None]:
    """The second result tells the scheduler how it went, without the first being fetched."""
    return _with_values(task)(dict(zip(keys, values, strict=True))), None


def _with_values(part: Any) -> Any:
    """Replace the refs that a user gave as arguments. The task is this worker's own copy."""
    if isinstance(part, ObjectRef):
        return get(part)
    if isinstance(part, Task):
        part.args, part.kwargs = _with_values(part.args), _with_values(part.kwargs)
    elif isinstance(part, DataNode) and isinstance(part.value, ObjectRef):
        part.value = get(part.value)
    elif type(part) is tuple:
        return tuple(map(_with_values, part))
    elif type(part) is dict and any(
        isinstance(value, Task | DataNode | ObjectRef) for value in part.values()
    ):
        return {key: _with_values(value) for key, value in part.items()}  # keywords, or a fused graph
    elif type(part) is list and any(isinstance(item, ObjectRef) for item in part):
        return [*map(_with_values, part)]
    return part


class GraphRun:
    def __init__(self, graph: Any, keys: Any, options: dict[str, Any], most_running: int | None) -> None:
        self._keys = keys
        self._wanted = set(flatten(keys)) if isinstance(keys, list) else {keys}
        self._graph = convert_legacy_graph(graph if isinstance(graph, Mapping) else graph.__dask_graph__())
        self._options = {**dask.get_annotations().get("ray_remote_args", {}), **options}
        self._options_by_key = _annotated_options(graph)
        self._tasks: dict[str, Any] = {}
        self._fixed_limit = most_running
        self._counted_limit = (0, 0.0)  # the limit, and when to count again
        self._running: dict[Any, tuple[Any, Any]] = {}  # key and value, by each task's second result
        self._state: dict[str, Any] = {}
        _check_no_shared_disk(self._graph)

    def compute(self, callbacks: Any, as_refs: bool) -> Any:
        with local_callbacks(callbacks) as active:
            on_start, on_state, self._before_task, self._after_task, on_finish = unpack_callbacks(active)
            has_failed = True
            try:
                for callback in on_start:
                    callback(self._graph)
                self._rank = order(self._graph).get
                self._state = start_state_from_dask(self._graph, {}, self._rank, self._wanted)
                for callback in on_state:
                    callback(self._graph, self._state)
                self._run()
                has_failed = False
                return nested_get(self._keys, self._results(as_refs))
            finally:
                self._cancel_running()
                for callback in on_finish:
                    callback(self._graph, self._state, has_failed)
                self._state.get("cache", {}).clear()  # or a traceback would keep every value alive

    def _run(self) -> None:
        ready = self._state["ready"]
        while ready or self._running:
            while ready and len(self._running) < self._limit():
                self._start(ready.pop())
            for ended in wait(list(self._running), fetch_local=False)[0]:
                get(ended)
                self._finish(*self._running.pop(ended))

    def _limit(self) -> int:
        if self._fixed_limit is None and time.monotonic() > self._counted_limit[1]:  # nodes come and go
            cpus = max(1, int(cluster_resources().get("CPU", 0)))
            self._counted_limit = cpus * _TASKS_PER_CPU, time.monotonic() + _RECOUNT_SECONDS
        return self._fixed_limit or self._counted_limit[0]

    def _start(self, key: Any) -> None:
        self._state["running"].add(key)
        for callback in self._before_task:
            callback(key, self._graph, self._state)
        task = self._graph[key]
        if isinstance(task, Alias):
            self._finish(key, self._ref(task.target))
        else:
            inputs = list(task.dependencies)
            value, ended = self._remote_task(key).remote(task, inputs, *map(self._ref, inputs))
            self._running[ended] = key, value

    def _remote_task(self, key: Any) -> Any:
        options = {"name": f"dask:{key_split(key)}", **self._options, **self._options_by_key.get(key, {})}
        if (task := self._tasks.get(label := repr(options))) is None:
            task = self._tasks[label] = _run_task.options(**options, num_returns=2)
        return task

    def _ref(self, key: Any) -> Any:
        cache = self._state["cache"]
        if not isinstance(cache[key], ObjectRef):  # data in the graph, which many tasks may read
            cache[key] = put(cache[key])
        return cache[key]

    def _finish(self, key: Any, value: Any) -> None:
        self._state["cache"][key] = value
        finish_task(self._graph, key, self._state, self._wanted, self._rank)
        for callback in self._after_task:
            callback(key, value, self._graph, self._state, None)

    def _results(self, as_refs: bool) -> dict[Any, Any]:
        if missing := self._wanted - self._state["cache"].keys():
            raise KeyError(f"the graph does not compute {missing.pop()!r}")
        refs = {key: self._ref(key) for key in self._wanted}
        if as_refs:
            return refs
        # Copies, since Dask's other schedulers give results that can be written to.
        values = (capture(value, "a result", copy=False).open() for value in get(list(refs.values())))
        return dict(zip(refs, values, strict=True))

    def _cancel_running(self) -> None:
        with contextlib.suppress(RayError, ValueError):  # the tasks ended with their session
            while self._running:
                cancel(ended := self._running.popitem()[0])
                with contextlib.suppress(Exception):  # or its failure would be shown beside the one raised
                    get(ended, timeout=0)


def _annotated_options(graph: Any) -> dict[Any, dict[str, Any]]:
    """What `dask.annotate(ray_remote_args=...)` has said, by key."""
    if hasattr(graph, "__dask_annotations__"):
        return dict(graph.__dask_annotations__().get("ray_remote_args", {}))
    return {
        key: options
        for layer in getattr(graph, "layers", {}).values()
        if (options := (layer.annotations or {}).get("ray_remote_args"))
        for key in layer
    }


def _check_no_shared_disk(graph: Mapping[Any, Any]) -> None:
    """Dask's disk shuffle would lose the rows that were written on other hosts, and say nothing."""
    uses_disk = any(type(key) is tuple and str(key[0]).startswith(("partd-", "zpartd-")) for key in graph)
    if uses_disk and len({node["NodeManagerAddress"] for node in nodes() if node["Alive"]}) > 1:
        raise ValueError(
            "this graph shuffles through a local disk, and the cluster has several hosts: "
            "call enable_dask_on_ray() before you build it"
        )
