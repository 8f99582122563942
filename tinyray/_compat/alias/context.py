"""Grafts on the runtime context: Ray's deprecated attributes, which give typed ids."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from tinyray._compat.alias import ids
from tinyray._compat.alias.annotations import RayDeprecationWarning
from tinyray.runtime_context import RuntimeContext

_ID_TYPES = {"job_id": ids.JobID, "node_id": ids.NodeID, "task_id": ids.TaskID, "actor_id": ids.ActorID}
_OTHER_ACCELERATORS = ("FURIOSA", "HPU", "MBLT", "MLU", "NPU", "RBLN", "TPU", "TTNPU", "neuron_cores")

_gpu_ids = RuntimeContext.get_accelerator_ids


def _deprecated(successor: str, read: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def warn_and_read(context: Any) -> Any:
        warnings.warn(f"This is deprecated. Use {successor} instead", RayDeprecationWarning, 2)
        return read(context)

    return warn_and_read


def _typed_id(context: Any, name: str) -> Any:
    found = getattr(context, f"get_{name}")()
    return found and _ID_TYPES[name].from_hex(found)


def _id_property(name: str) -> property:
    return property(_deprecated(f"get_{name}()", lambda context: _typed_id(context, name)))


def _as_dict(context: Any) -> dict[str, Any]:
    found = {name: value for name in _ID_TYPES if (value := _typed_id(context, name))}
    return {**found, "namespace": context.namespace}


def _group_id(context: Any) -> ids.PlacementGroupID:
    return ids.PlacementGroupID.from_hex(context.get_placement_group_id() or "")


def _accelerator_ids(context: Any) -> dict[str, list[str]]:
    return _gpu_ids(context) | {name: [] for name in _OTHER_ACCELERATORS}


def _worker(context: object) -> object:
    from tinyray._compat.alias.worker import global_worker

    return global_worker


GRAFTS: dict[object, dict[str, Any]] = {
    RuntimeContext: {
        **{name: _id_property(name) for name in _ID_TYPES},
        "get": _deprecated("get_job_id() and its like", _as_dict),
        "current_placement_group_id": property(_deprecated("get_placement_group_id()", _group_id)),
        "get_accelerator_ids": _accelerator_ids,
        "get_resource_ids": _deprecated("get_accelerator_ids()", _accelerator_ids),
        "worker": property(_worker),
    }
}
