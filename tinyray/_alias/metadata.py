"""What Ray keeps on remote functions and actor classes, and the attributes that it reads off users' code."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from tinyray._api import functions, options
from tinyray.actor import ActorClass, ActorMethod
from tinyray.remote_function import RemoteFunction

_DECORATOR = "invocation_decorator"
_MARKS = ("num_returns", "max_task_retries", "retry_exceptions", "concurrency_group", _DECORATOR)

_defaults_of_code = options.for_code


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


GRAFTS: dict[object, dict[str, Any]] = {
    options: {"for_code": _for_code},
    ActorClass: {
        "__ray_actor_class__": property(lambda self: self._class.cls),
        "__ray_metadata__": property(_metadata),
        "_default_options": property(lambda self: self._options),
    },
    ActorMethod: {
        "_method_name": property(lambda self: self._name),
        "_find_route": _decorating(ActorMethod._find_route, lambda self: self._options),
    },
    RemoteFunction: {
        "_default_options": property(lambda self: self._options),
        "_function_name": property(lambda self: f"{self.__module__}.{self._function.name}"),
        "_find_route": _decorating(RemoteFunction._find_route, lambda self: _for_code(self.__wrapped__)),
    },
    functions._Function: {  # in Ray, `f._function` is the user's function
        "__call__": lambda self, /, *args, **kwargs: self.function(*args, **kwargs),
        "__wrapped__": property(lambda self: self.function),
    },
}
