"""The runtime context, with Ray's deprecated attributes, which give typed ids."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

from tinyray._api import runtime, runtime_context
from tinyray._compat.alias import ids
from tinyray._compat.alias.annotations import RayDeprecationWarning
from tinyray._compat.alias.worker import global_worker

__all__ = ["RuntimeContext", "get_runtime_context"]

_ID_TYPES = {"job_id": ids.JobID, "node_id": ids.NodeID, "task_id": ids.TaskID, "actor_id": ids.ActorID}
_OTHER_ACCELERATORS = ("FURIOSA", "HPU", "MBLT", "MLU", "NPU", "RBLN", "TPU", "TTNPU", "neuron_cores")


def _deprecated(successor: str, read: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def warn_and_read(context: Any) -> Any:
        warnings.warn(f"Ray has deprecated this in favour of {successor}", RayDeprecationWarning, 2)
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


class RuntimeContext(runtime_context.RuntimeContext):
    job_id, node_id, task_id, actor_id = map(_id_property, _ID_TYPES)
    current_placement_group_id = property(_deprecated("get_placement_group_id()", _group_id))
    get = _deprecated("get_job_id() and its like", _as_dict)
    worker = global_worker

    def get_accelerator_ids(self) -> dict[str, list[str]]:
        return super().get_accelerator_ids() | {name: [] for name in _OTHER_ACCELERATORS}

    get_resource_ids = _deprecated("get_accelerator_ids()", get_accelerator_ids)


def get_runtime_context() -> RuntimeContext:
    kind: type = type(runtime.get().context())
    return _extended(kind)()


@functools.cache
def _extended(kind: type) -> type[RuntimeContext]:
    """`testing.explore` has a context of its own."""
    return (
        RuntimeContext
        if issubclass(RuntimeContext, kind)
        else type(kind.__name__, (RuntimeContext, kind), {})
    )
