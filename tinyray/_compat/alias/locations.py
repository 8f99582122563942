"""Ray's functions that tell where objects are stored, and that free them early."""

from __future__ import annotations

from typing import Any

import tinyray
from tinyray._api import worker
from tinyray._boundary import commit
from tinyray._compat.alias.exceptions import ObjectFreedError
from tinyray._model.payloads import Inline, Stored
from tinyray._objects.serialization import dump_error

__all__ = ["free", "get_local_object_locations", "get_object_locations"]


def get_object_locations(obj_refs: list[Any], timeout_ms: int = -1) -> dict[Any, dict[str, Any]]:
    """Only the node that made an object is named. A value that is inline or not ready is on none."""
    if not tinyray.is_initialized():
        raise RuntimeError("there is no session yet: call ray.init() first")
    if obj_refs:
        tinyray.wait(list(dict.fromkeys(obj_refs)), num_returns=len(set(obj_refs)), timeout=0)
    return {ref: _location(ref._payload) for ref in obj_refs}


get_local_object_locations = get_object_locations


def free(object_refs: Any, local_only: bool = False) -> None:
    """Drop these values now, whoever still holds their refs. One that is not ready yet is left alone."""
    refs = [object_refs] if isinstance(object_refs, tinyray.ObjectRef) else object_refs
    if not isinstance(refs, list) or not all(isinstance(ref, tinyray.ObjectRef) for ref in refs):
        raise TypeError(f"free() takes an ObjectRef or a list of them, not {object_refs!r}")
    refs = list(dict.fromkeys(refs))
    ready, _ = tinyray.wait(refs, num_returns=len(refs), timeout=0)
    core, freed = worker.require(), dump_error(ObjectFreedError("free() was called on it"))
    with commit:
        for ref in ready:
            payload, ref._payload, ref._nested = ref._payload, freed, ()
            if isinstance(payload, Stored):
                core.references.free_stored(payload.node, [payload.key])
            if tracker := ref._tracker:
                tracker.stored = tracker.lineage = None  # or it could be made again


def _location(payload: object) -> dict[str, Any]:
    if isinstance(payload, Stored):
        return {"node_ids": [payload.node.id], "object_size": sum(payload.sizes)}
    parts = (payload.data, *payload.buffers) if isinstance(payload, Inline) else (payload,)
    return {"node_ids": [], "object_size": sum(len(part) for part in parts if isinstance(part, bytes))}
