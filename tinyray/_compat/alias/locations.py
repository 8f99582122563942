"""`ray.experimental`'s report of where objects are stored."""

from __future__ import annotations

from typing import Any

import tinyray
from tinyray._model.payloads import Inline, Stored

__all__ = ["get_local_object_locations", "get_object_locations"]


def get_object_locations(obj_refs: list[Any], timeout_ms: int = -1) -> dict[Any, dict[str, Any]]:
    """Only the node that made an object is named. A value that is inline or not ready is on none."""
    if not tinyray.is_initialized():
        raise RuntimeError("there is no session yet: call ray.init() first")
    if obj_refs:
        tinyray.wait(list(dict.fromkeys(obj_refs)), num_returns=len(set(obj_refs)), timeout=0)
    return {ref: _location(ref._payload) for ref in obj_refs}


get_local_object_locations = get_object_locations


def _location(payload: object) -> dict[str, Any]:
    if isinstance(payload, Stored):
        return {"node_ids": [payload.node.id], "object_size": sum(payload.sizes)}
    parts = (payload.data, *payload.buffers) if isinstance(payload, Inline) else (payload,)
    return {"node_ids": [], "object_size": sum(len(part) for part in parts if isinstance(part, bytes))}
