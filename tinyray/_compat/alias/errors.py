"""The arguments and attributes of Ray's errors, and the key words that programs look for in their text."""

from __future__ import annotations

import pickle
import re
from typing import Any

from tinyray import exceptions as x

# The keyword that Ray has for an error's text. It is an attribute too.
_TEXT_KEYWORDS: dict[type, str] = {
    x.RayActorError: "error_msg",
    x.ActorUnavailableError: "error_message",
    x.ActorUnschedulableError: "error_message",
    x.TaskUnschedulableError: "error_message",
    x.RuntimeEnvSetupError: "error_message",
    x.TaskCancelledError: "error_message",
    x.RaySystemError: "client_exc",
    x.NodeDiedError: "message",
    x.OutOfMemoryError: "message",
}
_OTHER_KEYWORDS: dict[type, tuple[str, ...]] = {
    x.RayTaskError: ("proctitle", "pid", "ip", "actor_repr", "actor_id"),
    x.RayActorError: ("actor_init_failed", "preempted"),
    x.RaySystemError: ("traceback_str",),
    x.TaskCancelledError: ("task_id",),
    x.ObjectLostError: ("object_ref_hex", "owner_address", "call_site"),
}
_HEADINGS: dict[type, str] = {
    x.ActorDiedError: "The actor died unexpectedly",
    x.ActorUnavailableError: "Actor temporarily unavailable",
    x.ActorUnschedulableError: "Actor not schedulable",
    x.TaskUnschedulableError: "Task not schedulable",
    x.RuntimeEnvSetupError: "Failed to set up the runtime environment",
    x.RaySystemError: "System error",
    x.WorkerCrashedError: "The worker died unexpectedly",
    x.NodeDiedError: "The node died",
    x.ObjectLostError: "Failed to retrieve object",
    x.OwnerDiedError: "Failed to retrieve object, whose owner has exited",
    x.GetTimeoutError: "Get timed out",
    x.UnserializableException: "Failed to deserialize exception",
}
_CAUSES = {
    "killed": "killed by `ray.kill`",
    "out_of_scope": "all references to the actor were removed",
    "exited": "worker process has died: INTENDED_USER_EXIT, as when exit_actor() is called",
    "crashed": "worker process has died: SYSTEM_ERROR",
    "constructor_failed": "its creation task failed",
    "owner_died": "owner has died",
    "node_died": "node has died",
}


def _entries(table: dict[type, Any], error: BaseException) -> list[Any]:
    return [table[cls] for cls in type(error).__mro__ if cls in table]


def heading(error: BaseException) -> str:
    words: str = next(iter(_entries(_HEADINGS, error)), "")
    death = getattr(error, "death", None)
    return f"{words} ({_CAUSES[death.cause]})" if words and death and death.cause in _CAUSES else words


def take_keywords(error: BaseException, keywords: dict[str, Any]) -> tuple[object, ...]:
    """Move Ray's keywords to the error's attributes. Return its `args`, if one of them is its text."""
    for_text = _entries(_TEXT_KEYWORDS, error)
    names = set(for_text).union(*_entries(_OTHER_KEYWORDS, error))
    taken = {name: keywords.pop(name) for name in names.intersection(keywords)}
    vars(error).update(taken)
    return tuple(filter(None, map(taken.get, for_text)))


def _in_traceback(pattern: str, kind: type) -> property:
    return property(lambda error: (found := re.search(pattern, error.traceback_str)) and kind(found[1]))


_TEXT = property(lambda error: next(iter(error.args), None))

ATTRIBUTES: dict[type, dict[str, Any]] = {cls: {name: _TEXT} for cls, name in _TEXT_KEYWORDS.items()} | {
    x.RayError: {"to_bytes": lambda self: pickle.dumps(self), "from_bytes": staticmethod(pickle.loads)},
    x.RayTaskError: {"pid": _in_traceback(r"pid=(\d+)", int), "ip": _in_traceback(r"ip=([^,)]+)", str)},
    x.RayActorError: {"error_msg": _TEXT, "actor_init_failed": False, "preempted": False},
}
