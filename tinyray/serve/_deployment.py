"""What `@serve.deployment` makes of a class or a function, and how that travels to a replica."""

from __future__ import annotations

import inspect
import io
import marshal
import os
import pickle
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any, NoReturn, overload

import cloudpickle

from tinyray.actor import ActorClass
from tinyray.remote_function import RemoteFunction
from tinyray.serve._options import DeploymentOptions, amended

Target = Callable[..., Any]


class Deployment:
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
        return Deployment(self._target, amended(self._options, options, "a deployment's options"))

    def bind(self, /, *args: Any, **kwargs: Any) -> Application:
        """An application for `serve.run`. Each replica passes these arguments to the constructor."""
        if any(isinstance(value, Application) for value in (*args, *kwargs.values())):
            raise TypeError("applications do not nest: run the inner one first, and bind its handle")
        if isinstance(self._target, type):
            try:
                inspect.signature(self._target).bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{self.name}.bind(): {error}") from None
            except ValueError:
                pass  # it inherits a built-in constructor, which has no signature
        elif args or kwargs:
            raise TypeError(f"{self.name} is a function, so bind() takes no arguments")
        return Application(self, args, kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(f"a deployment cannot be called directly: write serve.run({self.name}.bind(...))")


class Application:
    """A deployment and its constructor's arguments."""

    def __init__(self, deployment: Deployment, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._deployment = deployment
        self._args = args
        self._kwargs = kwargs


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


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> object:
        if type(value) is CodeType:  # cloudpickle drops the file's name, which tracebacks need
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def pack(app: Application) -> bytes:
    """With this process's import path: a replica would otherwise have that of whoever started Serve."""
    try:
        _Pickler(code := io.BytesIO()).dump((app._deployment._target, app._args, app._kwargs))
    except Exception as error:
        raise TypeError(f"{app._deployment.name} or its arguments would not pickle: {error}") from error
    return pickle.dumps(([os.path.abspath(entry) for entry in sys.path], code.getvalue()))


def unpack(packed: bytes) -> tuple[Target, tuple[Any, ...], dict[str, Any]]:
    entries, code = pickle.loads(packed)
    sys.path[:] = dict.fromkeys([*filter(os.path.exists, entries), *sys.path])
    target, args, kwargs = pickle.loads(code)
    return target, args, kwargs
