"""`ray._private.worker`: a view of this process's session in the shape of Ray's global worker."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, TypeVar

import tinyray
from tinyray import is_initialized
from tinyray._api import runtime, worker
from tinyray._compat.alias import ids
from tinyray._compat.alias.top import SCRIPT_MODE, WORKER_MODE, RayContext
from tinyray.exceptions import RaySystemError

__all__ = [
    *("get", "get_actor", "get_gpu_ids", "is_initialized", "kill", "put", "remote", "wait"),
    *("BaseContext", "RayContext", "Worker", "get_dashboard_url", "global_worker"),
]

BaseContext = RayContext

_ID = TypeVar("_ID", bound=ids.BaseID)


def _current_id(kind: type[_ID], getter: str) -> _ID:
    found = is_initialized() and getattr(tinyray.get_runtime_context(), getter)()
    return kind.from_hex(found) if found else kind.nil()


class Worker:
    @property
    def connected(self) -> bool:
        return is_initialized()

    def check_connected(self) -> None:
        if not self.connected:
            raise RaySystemError("there is no session yet: call ray.init() first")

    @property
    def mode(self) -> int | None:
        if not self.connected:
            return None
        return SCRIPT_MODE if worker.require().me.peer.is_driver else WORKER_MODE

    @property
    def worker_id(self) -> bytes:
        return bytes.fromhex(tinyray.get_runtime_context().get_worker_id())

    @property
    def actor_id(self) -> ids.ActorID:
        return _current_id(ids.ActorID, "get_actor_id")

    @property
    def current_task_id(self) -> ids.TaskID:
        return _current_id(ids.TaskID, "get_task_id")

    @property
    def current_job_id(self) -> ids.JobID:
        return _current_id(ids.JobID, "get_job_id")

    @property
    def current_node_id(self) -> ids.NodeID:
        return _current_id(ids.NodeID, "get_node_id")

    @property
    def node_ip_address(self) -> str:
        return runtime.get().node_ip_address()

    @property
    def node(self) -> SimpleNamespace | None:
        if not self.connected:
            return None
        context = tinyray.get_runtime_context()
        return SimpleNamespace(
            unique_id=context.get_node_id(),
            node_id=context.get_node_id(),
            node_ip_address=self.node_ip_address,
            address=context.gcs_address,
            gcs_address=context.gcs_address,
        )

    def __getattr__(self, name: str) -> Any:
        if name in ("namespace", "runtime_env") and self.connected:
            return getattr(tinyray.get_runtime_context(), name)
        raise AttributeError(f"Ray's global worker has no {name!r} here, where `ray` is tinyray")


global_worker = Worker()


def get_dashboard_url() -> str | None:
    return tinyray.init(ignore_reinit_error=True).dashboard_url


def __getattr__(name: str) -> Any:
    if name == "_global_node":
        return global_worker.node
    raise AttributeError(name)
