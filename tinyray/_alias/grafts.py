"""Adds Ray's private and deprecated attributes and options to tinyray's classes, in this process."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import tinyray
from tinyray._alias import ids, metadata, quirks
from tinyray._api import functions, options
from tinyray._api.groups import PlacementGroupID
from tinyray.actor import ActorClass, ActorHandle, ActorMethod
from tinyray.remote_function import RemoteFunction
from tinyray.runtime_context import RuntimeContext

_TUNING_OPTIONS = ("enable_task_events", "_labels", "_metadata")


def _remote(self: Any, args: Any = None, kwargs: Any = None, **given: Any) -> Any:
    return self.options(**given).remote(*(args or ()), **(kwargs or {}))


def _as_future(ref: Any) -> Any:
    import asyncio

    return asyncio.wrap_future(ref.future())


def _on_completed(ref: Any, callback: Callable[[Any], object]) -> Any:
    ref.future().add_done_callback(lambda done: callback(done.exception() or done.result()))
    return ref


def _typed(kind: type[ids.BaseID], read: Callable[[Any], str | None]) -> property:
    return property(lambda self: (found := read(self)) and kind.from_hex(found))


def _context_as_dict(context: Any) -> dict[str, Any]:
    names = ("job_id", "node_id", "namespace", "task_id", "actor_id")
    return {name: value for name in names if (value := getattr(context, name)) is not None}


_ACTOR_ID = _typed(ids.ActorID, lambda handle: handle._actor_ref.hex())

_GRAFTS: dict[type, dict[str, Any]] = {
    RemoteFunction: {"_remote": _remote},
    ActorClass: {"_remote": _remote},
    ActorMethod: {"_remote": _remote},
    ActorHandle: {"_actor_id": _ACTOR_ID, "_ray_actor_id": _ACTOR_ID},
    tinyray.ObjectRef: {
        "as_future": _as_future,
        "_on_completed": _on_completed,
        "is_nil": lambda ref: not ref.binary().strip(b"\xff"),
        "size": staticmethod(lambda: ids.BaseID.size()),
        "task_id": lambda ref: ids.TaskID.from_binary(ref.binary()[: ids.TaskID.size()]),
    },
    RuntimeContext: {
        "get": _context_as_dict,
        "job_id": _typed(ids.JobID, RuntimeContext.get_job_id),
        "node_id": _typed(ids.NodeID, RuntimeContext.get_node_id),
        "task_id": _typed(ids.TaskID, RuntimeContext.get_task_id),
        "actor_id": _typed(ids.ActorID, RuntimeContext.get_actor_id),
        "current_placement_group_id": property(
            lambda self: PlacementGroupID.from_hex(self.get_placement_group_id() or "")
        ),
        "get_resource_ids": RuntimeContext.get_accelerator_ids,
    },
}


def apply() -> None:
    for cls, attributes in (*_GRAFTS.items(), *metadata.GRAFTS.items(), *quirks.GRAFTS.items()):
        for name, value in attributes.items():
            setattr(cls, name, value)
    functions._DEFAULT_RETRIES = int(os.environ.get("RAY_TASK_MAX_RETRIES", functions._DEFAULT_RETRIES))
    for table, checks in quirks.OPTIONS:
        table.update(checks)
    tables: list[Any] = [options.FOR_TASKS, options.FOR_ACTORS, options.FOR_METHODS]
    for table in tables:
        for name in _TUNING_OPTIONS:
            table.setdefault(name, lambda name, value: value)
