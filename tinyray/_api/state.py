"""The state API and the timeline."""

from __future__ import annotations

import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from tinyray._api import checks, runtime, worker
from tinyray._api.handles import ActorHandle
from tinyray._core_worker.ref import ObjectRef, Ref
from tinyray._model.ids import task_of
from tinyray._observe.listing import (
    DEFAULT_LIMIT,
    DEFAULT_SECONDS,
    Filter,
    StateList,
    StateRecord,
    check_filters,
    read_list,
    to_record,
)
from tinyray.exceptions import RaySystemError

_ALL = 1_000_000


class Lister:
    def __init__(self, kind: str, doc: str) -> None:
        self._kind = kind
        self.__name__, self.__doc__ = f"list_{kind}", doc

    def __call__(
        self,
        address: str | None = None,
        filters: Sequence[Filter] | None = None,
        limit: int = DEFAULT_LIMIT,
        timeout: float = DEFAULT_SECONDS,
        detail: bool = False,
        raise_on_missing_output: bool = False,
    ) -> StateList:
        """Records always have every field, whatever `detail` says."""
        filters = check_filters(() if filters is None else filters)
        limit = checks.whole("limit", limit, least=1)
        answer = read_list(_cluster(address), self._kind, filters, limit, _seconds(timeout))
        if raise_on_missing_output and (answer.partial or answer.omitted):
            raise RaySystemError("; ".join(answer.caveats))
        _warn(answer.caveats)
        return answer


class Getter:
    def __init__(self, kind: str) -> None:
        self._kind = kind
        self.__name__ = f"get_{kind}"
        self.__doc__ = f"The record of the {kind.replace('_', ' ')} with this id, or None."

    def __call__(
        self, id: str | Ref | ActorHandle[Any], address: str | None = None, timeout: float = DEFAULT_SECONDS
    ) -> StateRecord | None:
        """Of a task's attempts, the latest."""
        if isinstance(id, ActorHandle):
            id = id._actor_ref.hex()
        text = task_of(id.binary()).hex() if isinstance(id, ObjectRef) else checks.text("id", id)
        wanted = [(f"{self._kind}_id", "=", text)]
        found = read_list(_cluster(address), f"{self._kind}s", wanted, 10_000, _seconds(timeout))
        _warn(found.caveats)
        return max(found, key=lambda record: record.get("attempt_number", 0), default=None)


list_nodes = Lister("nodes", "Every node that has joined, with its resources, waiting demand and store.")
list_jobs = Lister("jobs", "The running jobs, then those that have lately ended.")
list_workers = Lister("workers", "The worker processes that exist, each in the state that its raylet has.")
list_actors = Lister("actors", "The living actors, then those that have lately died.")
list_tasks = Lister("tasks", "The pending tasks and actor calls, then the latest to end.")
list_objects = Lister("objects", "The objects, the largest first, and what holds each.")
list_placement_groups = Lister("placement_groups", "The placement groups, the removed ones too.")
list_cluster_events = Lister("events", "The latest turns in the lives of nodes, jobs, actors and workers.")

get_node, get_job, get_worker = Getter("node"), Getter("job"), Getter("worker")
get_actor, get_task, get_placement_group = Getter("actor"), Getter("task"), Getter("placement_group")


def summarize_tasks(address: str | None = None, timeout: float = DEFAULT_SECONDS) -> StateRecord:
    """How many tasks of each name are in each state. Every pending task counts, however many there are."""
    from tinyray._observe import views
    from tinyray._observe.survey import survey

    found = survey(_cluster(address), ("tasks",), _seconds(timeout), limit=100)
    summary: dict[str, Any] = {}
    totals: Counter[str] = Counter()
    for (name, kind, state), count in views.task_counts(found).items():
        entry = summary.setdefault(
            name, {"func_or_class_name": name, "type": kind, "state_counts": Counter()}
        )
        entry["state_counts"][state] += count
        totals[kind] += count
    counts = {"total_tasks": totals["NORMAL_TASK"], "total_actor_tasks": totals["ACTOR_TASK"]}
    return _summary(summary, "func_name", counts, found.unanswered)


def summarize_actors(address: str | None = None, timeout: float = DEFAULT_SECONDS) -> StateRecord:
    """How many actors of each class are in each state."""
    actors = read_list(_cluster(address), "actors", [], _ALL, _seconds(timeout))
    states: dict[str, Counter[str]] = defaultdict(Counter)
    for actor in actors:
        states[actor.class_name][actor.state] += 1
    summary = {name: {"class_name": name, "state_counts": counts} for name, counts in states.items()}
    return _summary(summary, "class", {"total_actors": len(actors)}, actors.unanswered)


def summarize_objects(address: str | None = None, timeout: float = DEFAULT_SECONDS) -> StateRecord:
    """How many objects there are, and how large, by what holds them."""
    objects = read_list(_cluster(address), "objects", [], _ALL, _seconds(timeout))
    sizes: dict[str, list[int]] = defaultdict(list)
    for one in objects:
        sizes[one.reference_type].append(one.object_size)

    def totals(some: list[int]) -> dict[str, float]:
        return {"total_objects": len(some), "total_size_mb": sum(some) / 2**20}

    summary = {kind: totals(some) for kind, some in sizes.items()}
    return _summary(summary, "reference_type", totals([o.object_size for o in objects]), objects.unanswered)


def timeline(filename: str | os.PathLike[str] | None = None) -> list[dict[str, Any]] | None:
    """Write the recent tasks, kills and escalations as a Chrome trace, or with no file return its events."""
    import json

    path = None if filename is None else os.fspath(filename)
    events = engine.timeline() if (engine := runtime.running()) else trace_of(_cluster(None))
    if path is None:
        return events
    with open(path, "w") as file:
        file.write(json.dumps(events))
    return None


def trace_of(address: str) -> list[dict[str, Any]]:
    from tinyray._observe import trace
    from tinyray._observe.survey import survey

    found = survey(address, trace.TOPICS, 2 * DEFAULT_SECONDS, _ALL)
    _warn([f"the timeline is partial, without {who}" for who in found.unanswered], depth=5)
    return trace.trace_events(found)


def _summary(summary: dict[str, Any], by: str, totals: dict[str, Any], silent: Sequence[str]) -> StateRecord:
    _warn([f"the summary is partial, without {who}" for who in silent], depth=4)
    fields = {"summary": summary, **totals, "summary_by": by, "unanswered": silent}
    return StateRecord(cluster=to_record(fields))


def _cluster(address: str | None) -> str:
    if address is None and (core := worker.find()):
        return core.directory.gcs_address
    if address is None and runtime.active:
        raise NotImplementedError(
            "explore() has no state API; on the Ray engine, use Ray's own ray.util.state"
        )
    from tinyray._node.registry import find_cluster  # and never another script's, as a command may

    if address is not None:
        return find_cluster(checks.text("address", address))
    try:
        return find_cluster(None)
    except ConnectionError as error:
        raise ConnectionError(f"call this between init() and shutdown(). Outside them, {error}") from None


def _seconds(timeout: float) -> float:
    if not checks.number("timeout", timeout):
        raise ValueError("timeout must be more than 0")
    return float(timeout)


def _warn(caveats: list[str], depth: int = 3) -> None:
    for caveat in caveats:
        warnings.warn(caveat, stacklevel=depth)
