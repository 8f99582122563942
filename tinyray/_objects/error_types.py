"""Reads a pickled error's type and text without importing or running any of the user's code."""

from __future__ import annotations

import io
import pickle
from typing import Any

_RAISED = "TASK_EXECUTION_EXCEPTION"
_ERROR_TYPES = {
    "ActorDiedError": "ACTOR_DIED",
    "ActorPlacementGroupRemoved": "ACTOR_PLACEMENT_GROUP_REMOVED",
    "ActorUnavailableError": "ACTOR_UNAVAILABLE",
    "ActorUnschedulableError": "ACTOR_UNSCHEDULABLE_ERROR",
    "NodeDiedError": "NODE_DIED",
    "ObjectLostError": "OBJECT_LOST",
    "OutOfMemoryError": "OUT_OF_MEMORY",
    "ActorOutOfMemoryError": "OUT_OF_MEMORY",
    "RestartingActorOutOfMemoryError": "OUT_OF_MEMORY",
    "OwnerDiedError": "OWNER_DIED",
    "RuntimeEnvSetupError": "RUNTIME_ENV_SETUP_FAILED",
    "TaskCancelledError": "TASK_CANCELLED",
    "TaskPlacementGroupRemoved": "TASK_PLACEMENT_GROUP_REMOVED",
    "TaskTimeoutError": "TASK_TIMED_OUT",
    "TaskUnschedulableError": "TASK_UNSCHEDULABLE_ERROR",
    "WorkerCrashedError": "WORKER_DIED",
    "_restore_task_error": _RAISED,
}


class _Placeholder:
    """Takes the place of each class and function that the pickle names."""

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __setstate__(self, state: object) -> None: ...


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return type(name, (_Placeholder,), {})  # a class, since pickle may call its __new__


def type_and_text(data: bytes) -> tuple[str, str | None]:
    """The type is the state API's `error_type`. The text is None if it cannot be read."""
    try:
        error = _Unpickler(io.BytesIO(data)).load()
        name = type(error).__name__
        text = str(error.args[1 if name == "_restore_task_error" else 0])
    except Exception:
        return _RAISED, None
    last_line = text.rstrip().rpartition("\n")[2]
    if "TaskCancelledError" in last_line.partition(":")[0]:  # it waited for a task that was cancelled
        return "TASK_CANCELLED", text
    return _ERROR_TYPES.get(name, "SYSTEM_ERROR"), text
