"""`@remote`, with or without options."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar, overload

from tinyray._api.actors import ActorClass, make_actor_class
from tinyray._api.functions import RemoteFunction, make_remote

P = ParamSpec("P")
R = TypeVar("R")


class _Decorator(Protocol):
    @overload
    def __call__(self, target: type[R], /) -> ActorClass[R]: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(self, target: Callable[P, R], /) -> RemoteFunction[P, R]: ...


@overload
def remote(target: type[R], /) -> ActorClass[R]: ...  # type: ignore[overload-overlap]


@overload
def remote(target: Callable[P, R], /) -> RemoteFunction[P, R]: ...


@overload
def remote(*, num_returns: int, **options: Any) -> Callable[[Callable[P, Any]], RemoteFunction[P, Any]]: ...


@overload
def remote(**options: Any) -> _Decorator: ...


def remote(*targets: Any, **options: Any) -> Any:
    """Make a function into a remote function, or a class into an actor class."""

    def decorate(target: Any) -> Any:
        if isinstance(target, RemoteFunction | ActorClass):
            raise TypeError("this is remote already: use its .options() to change options")
        if isinstance(target, type):
            return make_actor_class(target, options)
        if callable(target):
            return make_remote(target, options)
        raise TypeError(f"@remote goes on a function or a class, not on {target!r}; options are keywords")

    if len(targets) > 1 or (targets and options):
        raise TypeError("write @remote, or @remote(num_cpus=1, ...) with only keyword options")
    return decorate(targets[0]) if targets else decorate
