"""What `@serve.deployment` makes of a class or a function, and the graph that `bind` makes of those."""

from __future__ import annotations

import copy
import dataclasses
import inspect
import itertools
from collections.abc import Callable
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple, NoReturn, overload

from tinyray._annotations import signature_of
from tinyray.actor import ActorClass
from tinyray.remote_function import RemoteFunction
from tinyray.serve._options import DeploymentOptions, amended_deployment

Target = Callable[..., Any]


class Deployment:
    """What `@serve.deployment` makes. Its options can be read as attributes."""

    def __init__(self, target: Target, options: DeploymentOptions) -> None:
        self._target = target
        self._options = options

    @property
    def name(self) -> str:
        return self._options.name

    @property
    def func_or_class(self) -> Target:
        return self._target

    def options(self, **options: Any) -> Deployment:
        """The same code with other options."""
        return Deployment(self._target, amended_deployment(self._options, options))

    def bind(self, /, *args: Any, **kwargs: Any) -> Application:
        """An application for `serve.run`. Each replica passes these arguments to the constructor.

        Applications among them, also inside lists and dicts, are deployed too and arrive as handles.
        """
        if isinstance(self._target, type):
            try:
                signature_of(self._target).bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{self.name}.bind(): {error}") from None
            except ValueError:
                pass  # it inherits a built-in constructor, which has no signature
        elif args or kwargs:
            raise TypeError(f"{self.name} is a function, so bind() takes no arguments")
        return Application(self, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in DeploymentOptions.__dataclass_fields__:
            return getattr(self._options, name)
        raise AttributeError(f"a Deployment has no attribute {name!r}; its class is .func_or_class")

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(f"a deployment cannot be called directly: write serve.run({self.name}.bind(...))")


class Application:
    """A deployment and its constructor's arguments."""

    def __init__(self, deployment: Deployment, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._deployment = deployment
        self._args = args
        self._kwargs = kwargs

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"an Application has no attribute {name!r}. It becomes a handle when it is given to serve.run(), "
            "or to bind() as an argument, also inside lists, dicts and plain objects"
        )


@overload
def deployment(target: Target, /, **options: Any) -> Deployment: ...


@overload
def deployment(**options: Any) -> Callable[[Target], Deployment]: ...


def deployment(*targets: Any, **options: Any) -> Any:
    """Make a class or a function into a deployment."""

    def decorate(target: Target) -> Deployment:
        if isinstance(target, ActorClass | RemoteFunction):
            raise TypeError("@serve.deployment takes the place of @tinyray.remote: remove that")
        if not (isinstance(target, type) or inspect.isfunction(target)):
            raise TypeError(f"@serve.deployment goes on a plain class or function, not on {target!r}")
        return Deployment(target, DeploymentOptions(target.__name__)).options(**options)

    return decorate(*targets) if targets else decorate


class Bound(NamedTuple):
    """A deployment under its name in the application, with handles in place of what was bound into it."""

    options: DeploymentOptions
    target: Target
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    callees: list[str]


def flatten(root: Application, make_handle: Callable[[Bound], object]) -> list[Bound]:
    """Each deployment comes after those that are bound into it, so the ingress is the last."""
    found: dict[str, Bound] = {}
    visited: dict[Application, tuple[str, object]] = {}

    def visit(app: Application) -> tuple[str, object]:
        if app not in visited:
            callees: list[str] = []

            def as_handle(inner: Application) -> object:
                name, handle = visit(inner)
                callees.append(name)
                return handle

            args, kwargs = _replaced((app._args, app._kwargs), as_handle, {})
            wanted = app._deployment.name
            names = itertools.chain([wanted], (f"{wanted}_{number}" for number in itertools.count(1)))
            name = next(name for name in names if name not in found)
            options = dataclasses.replace(app._deployment._options, name=name)
            if options.user_config is not None and not hasattr(app._deployment._target, "reconfigure"):
                raise ValueError(
                    f"{wanted} has a user_config, and so needs a method reconfigure(self, config)"
                )
            found[name] = Bound(options, app._deployment._target, args, kwargs, callees)
            visited[app] = name, make_handle(found[name])
        return visited[app]

    visit(root)
    return list(found.values())


def _replaced(value: Any, replace: Callable[[Application], object], done: dict[int, Any]) -> Any:
    """A container is copied only if it holds an application."""
    if isinstance(value, Application):
        return replace(value)
    parts: dict[Any, Any]
    if isinstance(value, dict):
        parts = value
    elif isinstance(value, list | tuple | set | frozenset):
        parts = dict(enumerate(value))
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        parts = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    elif _is_plain_object(value):
        parts = vars(value)
    else:
        return value
    if id(value) not in done:
        done[id(value)] = value  # in case it holds itself
        new = {key: _replaced(part, replace, done) for key, part in parts.items()}
        if any(new[key] is not part for key, part in parts.items()):
            done[id(value)] = _rebuilt(value, new)
    return done[id(value)]


def _is_plain_object(value: object) -> bool:
    """Whether it is pickled as its attributes."""
    kind: Any = type(value)
    if not kind.__dictoffset__ or isinstance(value, type | FunctionType | ModuleType | Deployment):
        return False
    usual = ("__reduce__", "__reduce_ex__", "__getstate__")
    return kind is SimpleNamespace or all(getattr(kind, name) is getattr(object, name) for name in usual)


def _rebuilt(value: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(value, list | tuple | set | frozenset):
        return getattr(value, "_make", type(value))(parts.values())  # named tuples have _make
    copied = copy.copy(value)
    for key, part in parts.items():
        if isinstance(copied, dict):
            copied[key] = part
        else:
            object.__setattr__(copied, key, part)
    return copied
