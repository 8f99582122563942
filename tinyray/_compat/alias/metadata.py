"""What Ray keeps on remote functions and actor classes, and the attributes that it reads off users' code."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from tinyray._api import options
from tinyray._api.described import _Function
from tinyray._api.handles import read_interface
from tinyray._compat.alias import ids
from tinyray.actor import ActorClass, ActorHandle, ActorMethod
from tinyray.remote_function import RemoteFunction

_DECORATOR = "invocation_decorator"
_MARKS = ("num_returns", "max_task_retries", "retry_exceptions", "concurrency_group", _DECORATOR)

_defaults_of_code, _method_options = options.for_code, ActorMethod.options


def _remote(self: Any, args: Any = None, kwargs: Any = None, **given: Any) -> Any:
    return self.options(**given).remote(*(args or ()), **(kwargs or {}))


def _bind(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    from tinyray._compat.alias import dag

    return dag.bind(self, *args, **kwargs)


def _checked_options(method: ActorMethod, **given: Any) -> ActorMethod:
    if "num_returns" not in read_interface(method._interface).methods[method._name][1]:
        options.check_yields(given, is_generator=False)
    return _method_options(method, **given)


def _descriptor(handle: Any) -> SimpleNamespace:
    interface = read_interface(handle._actor_interface)
    return SimpleNamespace(
        module_name=interface.module, class_name=interface.class_name, function_name="__init__"
    )


def _metadata(actor_class: Any) -> SimpleNamespace:
    described = actor_class._class
    return SimpleNamespace(
        **dict.fromkeys(options.FOR_ACTORS)
        | {"max_restarts": 0, "max_task_retries": 0}
        | actor_class._options,
        modified_class=described.cls,
        class_name=described.name,
    )


def _for_code(function: Callable[..., Any]) -> options.Options:
    """`method.__ray_num_returns__ = 2` is the older way to write `@ray.method(num_returns=2)`."""
    marks = {
        name: value for name in _MARKS if (value := getattr(function, f"__ray_{name}__", None)) is not None
    }
    return _defaults_of_code(function) | marks


def _decorating(find_route: Callable[..., Any], options_of: Callable[[Any], options.Options]) -> Any:
    def find_decorated_route(self: Any, *args: Any) -> Any:
        route = find_route(self, *args)
        if decorate := options_of(self).get(_DECORATOR):
            route.submit = decorate(route.submit)
        return route

    return find_decorated_route


_CALLABLE = {"_remote": _remote, "bind": _bind}
_ACTOR_ID = property(lambda handle: ids.ActorID.from_binary(handle._actor_ref._id))

GRAFTS: dict[object, dict[str, Any]] = {
    options: {"for_code": _for_code},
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
    ActorMethod: {
        **_CALLABLE,
        "options": _checked_options,
        "_method_name": property(lambda self: self._name),
        "_find_route": _decorating(ActorMethod._find_route, lambda self: self._options),
    },
    RemoteFunction: {
        **_CALLABLE,
        "_default_options": property(lambda self: self._options),
        "_function_name": property(lambda self: f"{self.__module__}.{self._function.name}"),
        "_find_route": _decorating(RemoteFunction._find_route, lambda self: _for_code(self.__wrapped__)),
    },
    _Function: {  # in Ray, `f._function` is the user's function
        "__call__": lambda self, /, *args, **kwargs: self.function(*args, **kwargs),
        "__wrapped__": property(lambda self: self.function),
    },
}
