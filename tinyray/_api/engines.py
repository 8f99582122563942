"""The seam to another engine. While one is active there is no client, so only slow paths look here."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from tinyray._core_worker import current

if TYPE_CHECKING:
    from tinyray._api.actors import _Class
    from tinyray._api.functions import _Function
    from tinyray._api.options import Options

F = TypeVar("F", bound=Callable[..., Any])

NATIVE = "tinyray"
_MODULES = {"ray": "tinyray._compat.ray_engine.engine"}


class Engine(Protocol):
    def whereabouts(self) -> tuple[str, str, str | None]:
        """The cluster's address, this node's id, and the dashboard's URL."""

    def submit(self, function: _Function, options: Options, args: Any, kwargs: Any) -> Any:
        """Start a task."""

    def create(self, described: _Class, options: Options, args: Any, kwargs: Any) -> Any:
        """Start an actor."""

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Do what the public function of that name does, such as "get" or "util.placement_group"."""

    def close(self) -> None: ...


active: Engine | None = None


def chosen(name: str | None) -> str:
    name = name or os.environ.get("TINYRAY_ENGINE") or NATIVE
    if name != NATIVE and name not in _MODULES:
        raise ValueError(f"engine, like TINYRAY_ENGINE, must be 'tinyray' or 'ray', not {name!r}")
    return name


def start(name: str, arguments: dict[str, Any]) -> contextlib.ExitStack:
    """The engine is active until what is returned is closed. `arguments` are those of `init`."""
    global active
    active = engine = cast(Engine, importlib.import_module(_MODULES[name]).start(arguments))
    teardown = contextlib.ExitStack()
    teardown.callback(engine.close)
    teardown.callback(globals().update, active=None)
    return teardown


def other() -> Engine | None:
    """The engine in use, unless that is the native one. The first use starts it."""
    if active is None and current.client is None and chosen(None) != NATIVE:
        from tinyray._api import session

        session.init(ignore_reinit_error=True)
    return active


def forwarded(module: str = "") -> Callable[[F], F]:
    """Marks a function that another engine does in its own way. `module` is where users find it."""

    def decorate(function: F) -> F:
        name = f"{module}.{function.__name__}".lstrip(".")

        @functools.wraps(function)
        def dispatch(*args: Any, **kwargs: Any) -> Any:
            return engine.call(name, *args, **kwargs) if (engine := other()) else function(*args, **kwargs)

        return cast(F, dispatch)

    return decorate
