"""More grafts: the constructors and attributes of Ray's errors, refs without an owner, and spare options."""

from __future__ import annotations

import functools
import os
import pickle
import re
from collections.abc import Callable
from typing import Any, NoReturn

from tinyray import ObjectRef, ObjectRefGenerator, exceptions
from tinyray._alias.absent import unsupported
from tinyray._api import checks, options
from tinyray._model.ids import OBJECT_ID_BYTES
from tinyray._model.members import NOBODY
from tinyray.actor import ActorClass, ActorMethod
from tinyray.remote_function import RemoteFunction
from tinyray.runtime_context import RuntimeContext


def _accepting(cls: Any, message: str, *others: str) -> dict[str, Any]:
    """Ray calls this error's text `message`, and its constructor takes `others` too."""
    construct = cls.__init__

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        given = {name: kwargs.pop(name) for name in (message, *others) if name in kwargs}
        construct(self, *args or [given[message]] * bool(given.get(message)), **kwargs)
        vars(self).update(given)

    return {"__init__": __init__, message: _Default(str)}


class _Default:
    """Unlike a property, it gives way to an attribute of the instance, such as one of a user's exception."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: type) -> Any:
        return self if instance is None else self._compute(instance)


def _from_heading(pattern: str, kind: type) -> _Default:
    return _Default(lambda error: (found := re.search(pattern, error.traceback_str)) and kind(found[1]))


class _NoClient:
    def check_usable(self, ref: object) -> NoReturn:
        raise ValueError(f"{ref!r} was made up, so it has no owner and no value")


def _made_up(object_id: bytes) -> Any:
    return ObjectRef(_NoClient(), object_id, NOBODY)  # type: ignore[arg-type]


def _bind(*args: Any, **kwargs: Any) -> NoReturn:
    raise unsupported(".bind(), which builds a Ray DAG,")


def _only(default: object, name: str, value: object) -> object:
    if value != default:
        raise unsupported(f"{name}={value!r}")
    return value


def _no_store_memory(name: str, value: object) -> NoReturn:
    raise ValueError(f"a task cannot set {name}")


def _worker(context: object) -> object:
    from tinyray._alias.worker import global_worker

    return global_worker


_TASK_ERROR = _accepting(exceptions.RayTaskError, "", "proctitle", "pid", "ip", "actor_repr", "actor_id")

GRAFTS: dict[object, dict[str, Any]] = {
    exceptions.RayError: {
        "to_bytes": lambda self: pickle.dumps(self),
        "from_bytes": staticmethod(pickle.loads),
    },
    exceptions.RayTaskError: {
        "__init__": _TASK_ERROR["__init__"],
        "pid": _from_heading(r"pid=(\d+)", int),
        "ip": _from_heading(r"ip=([^)]+)", str),
    },
    exceptions.RayActorError: {
        **_accepting(exceptions.RayActorError, "error_msg", "actor_init_failed", "preempted"),
        "actor_init_failed": False,
        "preempted": False,
    },
    exceptions.RaySystemError: _accepting(exceptions.RaySystemError, "client_exc", "traceback_str"),
    exceptions.TaskCancelledError: _accepting(exceptions.TaskCancelledError, "error_message", "task_id"),
    **{
        cls: _accepting(cls, "error_message")
        for cls in (
            exceptions.ActorUnavailableError,
            exceptions.ActorUnschedulableError,
            exceptions.RuntimeEnvSetupError,
            exceptions.TaskUnschedulableError,
        )
    },
    ObjectRef: {
        "__bytes__": ObjectRef.binary,
        "nil": staticmethod(lambda: _made_up(b"\xff" * OBJECT_ID_BYTES)),
        "from_random": staticmethod(lambda: _made_up(os.urandom(OBJECT_ID_BYTES))),
    },
    ObjectRefGenerator: {"_generator_ref": property(lambda self: self.completed())},
    RuntimeContext: {"worker": property(_worker)},
    **{cls: {"bind": _bind} for cls in (RemoteFunction, ActorClass, ActorMethod)},
}

OPTIONS: list[tuple[Any, dict[str, Any]]] = [
    (options.FOR_TASKS, {"object_store_memory": _no_store_memory}),
    (options.FOR_TASKS, {"_num_objects_per_yield": functools.partial(_only, 1)}),
    (options.FOR_ACTORS, {"object_store_memory": checks.whole}),  # Ray sets none aside either
    (options.FOR_ACTORS, {"enable_tensor_transport": functools.partial(_only, False)}),
    (options.FOR_ACTORS, {"_actor_generator_backpressure_num_objects": functools.partial(_only, -1)}),
]
