"""What Ray keeps on remote functions, actor classes, handles and methods."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from tinyray._api.actors import ActorClass
from tinyray._api.functions import RemoteFunction
from tinyray._api.handles import ActorHandle, ActorMethod, read_interface
from tinyray._compat.alias import dag, ids
from tinyray._compat.alias.options import actor_options


def _remote(self: Any, args: Any = None, kwargs: Any = None, **given: Any) -> Any:
    return self.options(**given).remote(*(args or ()), **(kwargs or {}))


def _descriptor(handle: Any) -> SimpleNamespace:
    interface = read_interface(handle._actor_interface)
    return SimpleNamespace(
        module_name=interface.module, class_name=interface.class_name, function_name="__init__"
    )


def _metadata(actor_class: Any) -> SimpleNamespace:
    described = actor_class._class
    return SimpleNamespace(
        **dict.fromkeys(actor_options) | {"max_restarts": 0, "max_task_retries": 0} | actor_class._options,
        modified_class=described.cls,
        class_name=described.name,
    )


_CALLABLE = {"_remote": _remote, "bind": dag.bind}
_ACTOR_ID = property(lambda handle: ids.ActorID.from_binary(handle._actor_ref._id))

ATTRIBUTES: dict[type, dict[str, Any]] = {
    ActorHandle: {
        "_actor_id": _ACTOR_ID,
        "_ray_actor_id": _ACTOR_ID,
        "_ray_actor_creation_function_descriptor": property(_descriptor),
    },
    ActorClass: {
        **_CALLABLE,
        "__ray_actor_class__": property(lambda self: self._class.cls),
        "__ray_metadata__": property(_metadata),
        "_default_options": property(lambda self: self._options),
    },
    ActorMethod: {**_CALLABLE, "_method_name": property(lambda self: self._name)},
    RemoteFunction: {
        **_CALLABLE,
        "_default_options": property(lambda self: self._options),
        "_function_name": property(lambda self: f"{self.__module__}.{self._function.name}"),
    },
}
