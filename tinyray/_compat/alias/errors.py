"""Grafts on errors: the constructors and attributes of Ray's, and the words that programs look for."""

from __future__ import annotations

import pickle
import re
from collections.abc import Callable
from typing import Any

from tinyray import exceptions as x


class _Default:
    """Unlike a property, it gives way to an attribute of the instance, such as one of a user's exception."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: type) -> Any:
        return self if instance is None else self._compute(instance)


def _accepting(cls: Any, message: str, *others: str) -> dict[str, Any]:
    """Ray calls this error's text `message`, and its constructor takes `others` too."""
    construct = cls.__init__

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        given = {name: kwargs.pop(name) for name in (message, *others) if name in kwargs}
        construct(self, *args or filter(None, [given.get(message)]), **kwargs)
        vars(self).update(given)

    return {"__init__": __init__, message: _Default(lambda error: next(iter(error.args), None))}


def _headed(heading: str) -> dict[str, Any]:
    def __str__(self: Any) -> str:
        death = getattr(self, "death", None)
        cause = f" ({_CAUSES[death.cause]})" if death and death.cause in _CAUSES else ""
        return ": ".join(filter(None, [heading + cause, Exception.__str__(self)]))

    return {"__str__": __str__}


def _from_heading(pattern: str, kind: type) -> _Default:
    return _Default(lambda error: (found := re.search(pattern, error.traceback_str)) and kind(found[1]))


_CAUSES = {
    "killed": "it was killed by `ray.kill`",
    "out_of_scope": "all references to the actor were removed",
    "exited": "its worker process has died: INTENDED_USER_EXIT, as when exit_actor() is called",
    "crashed": "its worker process has died: SYSTEM_ERROR",
    "constructor_failed": "its creation task raised an error",
    "owner_died": "its owner has died",
    "node_died": "its node has died",
}

GRAFTS: dict[object, dict[str, Any]] = {
    x.RayError: {"to_bytes": lambda self: pickle.dumps(self), "from_bytes": staticmethod(pickle.loads)},
    x.RayTaskError: {
        "__init__": _accepting(x.RayTaskError, "", "proctitle", "pid", "ip", "actor_repr", "actor_id")[
            "__init__"
        ],
        "pid": _from_heading(r"pid=(\d+)", int),
        "ip": _from_heading(r"ip=([^,)]+)", str),
    },
    x.RayActorError: {
        **_accepting(x.RayActorError, "error_msg", "actor_init_failed", "preempted"),
        "actor_init_failed": False,
        "preempted": False,
    },
    x.ActorDiedError: _headed("The actor died unexpectedly"),
    x.ActorUnavailableError: _accepting(x.ActorUnavailableError, "error_message")
    | _headed("The actor is temporarily unavailable"),
    x.ActorUnschedulableError: _accepting(x.ActorUnschedulableError, "error_message")
    | _headed("The actor is not schedulable"),
    x.TaskUnschedulableError: _accepting(x.TaskUnschedulableError, "error_message")
    | _headed("The task is not schedulable"),
    x.RuntimeEnvSetupError: _accepting(x.RuntimeEnvSetupError, "error_message")
    | _headed("Failed to set up the runtime environment"),
    x.RaySystemError: _accepting(x.RaySystemError, "client_exc", "traceback_str") | _headed("System error"),
    x.TaskCancelledError: _accepting(x.TaskCancelledError, "error_message", "task_id"),
    x.WorkerCrashedError: _headed("The worker died unexpectedly"),
    x.NodeDiedError: _accepting(x.NodeDiedError, "message") | _headed("The node died"),
    x.OutOfMemoryError: _accepting(x.OutOfMemoryError, "message"),
    x.ObjectLostError: _accepting(x.ObjectLostError, "", "object_ref_hex", "owner_address", "call_site")
    | _headed("Failed to retrieve object"),
    x.OwnerDiedError: _headed("Failed to retrieve object, whose owner has exited"),
    x.GetTimeoutError: _headed("Get timed out"),
    x.UnserializableException: _headed("Failed to deserialize exception"),
}
