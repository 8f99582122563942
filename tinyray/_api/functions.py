"""What `@remote` makes of a function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, Generic, NoReturn, ParamSpec, Protocol, TypeVar, overload

from tinyray._api import options as opts
from tinyray._api import runtime
from tinyray._api.described import _Function
from tinyray._core_worker import current
from tinyray._core_worker.ref import ObjectRef
from tinyray._differences import may_have, process

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
S = TypeVar("S")
F_co = TypeVar("F_co", covariant=True)


class _Calls(Protocol[F_co]):
    """Lets a type checker take a function's parameters apart, to allow a ref in the place of each."""

    @property
    def __wrapped__(self) -> F_co: ...


@may_have("_remote", "bind", "_default_options", "_function_name")
class RemoteFunction(Generic[P, R]):
    """What `@remote` makes of a function.

    Call it with `.remote(...)`. A ref that is passed as an argument arrives as its value.
    """

    if TYPE_CHECKING:  # pyright would take a plain attribute for a method

        @property
        def __wrapped__(self) -> Callable[P, R]: ...

    def __init__(self, function: _Function, options: opts.Options) -> None:
        functools.update_wrapper(self, function.function, updated=())
        opts.check_yields(options, function.function)
        self._function = function
        self._options = options
        self._route: runtime.TaskRoute | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_route": None, "__annotations__": {}}

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        name = self._function.name
        raise TypeError(
            f"a remote function cannot be called directly: write {name}.remote(...), not {name}(...)"
        )

    @overload
    def options(self, *, num_returns: int, **options: Any) -> RemoteFunction[P, Any]: ...

    @overload
    def options(self, **options: Any) -> RemoteFunction[P, R]: ...

    def options(self, **options: Any) -> RemoteFunction[P, Any]:
        """The same function with other options, such as `f.options(num_cpus=2).remote()`."""
        opts.check_not_given(options, "max_calls")
        return RemoteFunction(
            self._function, opts.merged(self._options, options, opts.FOR_TASKS, "remote functions")
        )

    @overload
    def remote(self, /, *args: P.args, **kwargs: P.kwargs) -> ObjectRef[R]: ...

    @overload
    def remote(
        self: _Calls[Callable[Concatenate[A, Q], S]], a: ObjectRef[A], /, *args: Q.args, **kwargs: Q.kwargs
    ) -> ObjectRef[S]: ...

    @overload
    def remote(
        self: _Calls[Callable[Concatenate[A, B, Q], S]],
        a: A | ObjectRef[A],
        b: ObjectRef[B],
        /,
        *args: Q.args,
        **kwargs: Q.kwargs,
    ) -> ObjectRef[S]: ...

    @overload
    def remote(
        self: _Calls[Callable[Concatenate[A, B, C, Q], S]],
        a: A | ObjectRef[A],
        b: B | ObjectRef[B],
        c: ObjectRef[C],
        /,
        *args: Q.args,
        **kwargs: Q.kwargs,
    ) -> ObjectRef[S]: ...

    def remote(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Start a task, and return a ref to its result at once."""
        if kwargs or len(args) not in self._function.signature.accepted:
            self._function.signature.check(args, kwargs)
        route = self._route
        if route is None or (route.worker is not current.worker and route.worker is not current.find()):
            route = self._find_route()
            if not self._options.get("placement_group_capture_child_tasks"):  # its group is each caller's
                self._route = route
        return route.submit(args, kwargs)

    def _find_route(self) -> runtime.TaskRoute:
        route = runtime.get().task_route(self._function, self._options)
        opts.decorate_calls(route, process.differences.options_on_code(self.__wrapped__))
        return route


def make_remote(function: Callable[..., Any], options: opts.Options) -> RemoteFunction[..., Any]:
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise ValueError("a task cannot be an 'async def': call asyncio.run(), or use an async actor")
    return RemoteFunction(_Function(function), opts.merged({}, options, opts.FOR_TASKS, "remote functions"))
