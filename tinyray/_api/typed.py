"""What lets type checkers see through an actor's handle. Nothing here acts at run time.

A checker cannot map a class's methods to other types. So it is told that a handle is the class itself, and
that `@method` makes a descriptor: read from an instance it is the plain method, and read from the class it
has `.remote`. Nor can a checker tell whether a class has such methods, so the class says so by its base.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Protocol, Self, TypeVar, overload

from tinyray._api.functions import _Calls
from tinyray._core_worker.ref import ObjectRef

P = ParamSpec("P")
Q = ParamSpec("Q")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])
R_co = TypeVar("R_co", covariant=True)
S_co = TypeVar("S_co", covariant=True)
Typed = TypeVar("Typed", bound="TypedActor")

TypedHandle = type[Typed]


class TypedActor:
    """As a base class, it has mypy and pyright check the constructor and each `@method` through a handle.

    Annotate such a handle as `TypedHandle[Counter]`.
    """

    __slots__ = ()

    if TYPE_CHECKING:
        __ray_ready__: Method[[], bool, ObjectRef[bool]]
        __ray_terminate__: Method[[], None, ObjectRef[None]]
        __ray_call__: Method[..., Any, ObjectRef[Any]]

        @classmethod
        def options(cls: Callable[P, R], **options: Any) -> RemoteMethod[P, type[R]]: ...

        @overload
        @classmethod
        def remote(cls: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> type[R]: ...

        @overload
        @classmethod
        def remote(cls, a: ObjectRef[Any], /, *args: Any, **kwargs: Any) -> type[Self]: ...

        @overload
        @classmethod
        def remote(cls, a: Any, b: ObjectRef[Any], /, *args: Any, **kwargs: Any) -> type[Self]: ...

        @overload
        @classmethod
        def remote(cls, a: Any, b: Any, c: ObjectRef[Any], /, *args: Any, **kwargs: Any) -> type[Self]: ...

        @classmethod
        def remote(cls: Any, /, *args: Any, **kwargs: Any) -> Any: ...


if TYPE_CHECKING:

    class Submit(Protocol[P, R_co]):
        """A `.remote`. As for a task, a ref may stand for any of the first three arguments."""

        @property
        def __wrapped__(self) -> Callable[P, R_co]: ...

        @overload
        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

        @overload
        def __call__(
            self: _Calls[Callable[Concatenate[A, Q], R]],
            a: ObjectRef[A],
            /,
            *args: Q.args,
            **kwargs: Q.kwargs,
        ) -> R: ...

        @overload
        def __call__(
            self: _Calls[Callable[Concatenate[A, B, Q], R]],
            a: A | ObjectRef[A],
            b: ObjectRef[B],
            /,
            *args: Q.args,
            **kwargs: Q.kwargs,
        ) -> R: ...

        @overload
        def __call__(
            self: _Calls[Callable[Concatenate[A, B, C, Q], R]],
            a: A | ObjectRef[A],
            b: B | ObjectRef[B],
            c: ObjectRef[C],
            /,
            *args: Q.args,
            **kwargs: Q.kwargs,
        ) -> R: ...

    class RemoteMethod(Protocol[P, R_co]):
        @property
        def remote(self) -> Submit[P, R_co]: ...

        @overload
        def options(self, *, num_returns: int | str, **options: Any) -> RemoteMethod[P, Any]: ...

        @overload
        def options(self, **options: Any) -> Self: ...

    class Method(Generic[P, R_co, S_co]):
        """It returns an `R_co` in the actor, and an `S_co` through a handle."""

        @overload
        def __get__(self, instance: None, owner: Any, /) -> RemoteMethod[P, S_co]: ...

        @overload
        def __get__(self, instance: TypedActor, owner: Any, /) -> Callable[P, R_co]: ...

        def __get__(self, instance: Any, owner: Any, /) -> Any: ...

    Stream = TypeVar("Stream", bound=Iterator[Any] | AsyncIterator[Any])

    class Marker(Protocol):
        """`@method`, with its options given. The methods of other classes keep their types."""

        @overload
        def __call__(
            self, function: Callable[Concatenate[Typed, P], Coroutine[Any, Any, R]], /
        ) -> Method[P, Coroutine[Any, Any, R], ObjectRef[R]]: ...

        @overload
        def __call__(
            self, function: Callable[Concatenate[Typed, P], Stream], /
        ) -> Method[P, Stream, Any]: ...

        @overload
        def __call__(self, function: Callable[Concatenate[Typed, P], R], /) -> Method[P, R, ObjectRef[R]]: ...

        @overload
        def __call__(self, function: F, /) -> F: ...

    class MarkerOfMany(Protocol):
        """`@method(num_returns=...)`."""

        @overload
        def __call__(self, function: Callable[Concatenate[Typed, P], R], /) -> Method[P, R, Any]: ...

        @overload
        def __call__(self, function: F, /) -> F: ...
