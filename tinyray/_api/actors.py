"""What `@remote` makes of a class, and the functions that find actors."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Concatenate, Generic, NoReturn, ParamSpec, TypeVar, overload

from tinyray._api import checks, runtime
from tinyray._api import options as opts
from tinyray._api.described import METHOD_OPTIONS, _Class
from tinyray._api.handles import ActorHandle
from tinyray._api.killing import exit_actor, kill  # noqa: F401 (stored code may know them by this module)
from tinyray._api.super_calls import hidden_from_pickle
from tinyray._differences import may_have
from tinyray.exceptions import ActorAlreadyExistsError

if TYPE_CHECKING:
    from tinyray._api.typed import Marker, MarkerOfMany, Method, Stream, Typed
    from tinyray._core_worker.ref import ObjectRef

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class ActorClassInheritanceException(TypeError):
    """A class named an actor class as its base."""


@may_have("_remote", "bind", "_default_options", "__ray_actor_class__", "__ray_metadata__")
class ActorClass(Generic[T]):
    """Start an instance with `.remote(...)`."""

    def __init__(self, described: _Class, options: opts.Options) -> None:
        self._class = described
        self._options = options
        self.__name__, self.__doc__ = described.name, described.cls.__doc__
        self.__module__, self.__qualname__ = described.cls.__module__, described.cls.__qualname__

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        name = self.__name__
        raise TypeError(f"{name} is an actor class, never instantiated directly: write {name}.remote(...)")

    def __mro_entries__(self, bases: object) -> NoReturn:
        raise ActorClassInheritanceException(
            f"cannot inherit from the actor class {self.__name__}: put @remote on the subclass only"
        )

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self._class.cls)

    def __subclasscheck__(self, subclass: type) -> bool:
        return issubclass(subclass, self._class.cls)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_class" not in vars(self):
            raise AttributeError(name)
        return hidden_from_pickle(getattr(self._class.cls, name))

    def options(self, **options: Any) -> ActorClass[T]:
        """The same class with other options, such as `Counter.options(name="hits").remote()`."""
        opts.check_not_given(options, "concurrency_groups")
        merged = opts.merged(self._options, options, opts.FOR_ACTORS, "actors")
        if merged.get("get_if_exists"):
            _name_in(merged)
        return ActorClass(self._class, merged)

    def remote(self, /, *args: Any, **kwargs: Any) -> ActorHandle[T]:
        """Register an actor and return its handle. Its constructor runs in the background."""
        options = self._options
        self._class.signature.check(args, kwargs)
        if not options.get("get_if_exists"):
            return runtime.get().create_actor(self._class, options, args, kwargs)
        while True:
            if handle := runtime.get().find_actor(
                _name_in(options), options.get("namespace"), must_stay=True
            ):
                return handle
            try:
                return runtime.get().create_actor(self._class, options, args, kwargs)
            except ActorAlreadyExistsError:
                continue


def _name_in(options: opts.Options) -> str:
    if "name" not in options:
        raise ValueError("get_if_exists=True needs the actor's name")
    return str(options["name"])


def make_actor_class(cls: type[T], options: opts.Options) -> ActorClass[T]:
    return ActorClass(_Class(cls), opts.merged({}, options, opts.FOR_ACTORS, "actors"))


@overload
def method(
    function: Callable[Concatenate[Typed, P], Coroutine[Any, Any, T]], /
) -> Method[P, Coroutine[Any, Any, T], ObjectRef[T]]: ...


@overload
def method(function: Callable[Concatenate[Typed, P], Stream], /) -> Method[P, Stream, Any]: ...


@overload
def method(function: Callable[Concatenate[Typed, P], T], /) -> Method[P, T, ObjectRef[T]]: ...


@overload
def method(function: F, /) -> F: ...


@overload
def method(*, num_returns: int | str, **options: Any) -> MarkerOfMany: ...


@overload
def method(**options: Any) -> Marker: ...


def method(function: Any = None, /, **options: Any) -> Any:
    """Set one method's default options, such as `@method(num_returns=2)`. `.options(...)` overrides them.

    `name`, `timeout`, `num_returns`, `retry_exceptions` and `_generator_backpressure_num_objects` are as for
    a task. `max_task_retries` overrides the actor's, and `concurrency_group` names one of the actor's groups.

    In an `actor.TypedActor`, it also has type checkers check this method's calls through a handle.
    """
    checked = opts.merged({}, options, opts.FOR_METHODS, "actor methods")

    def mark(function: F) -> F:
        target = getattr(function, "__func__", function)
        opts.check_yields(checked, target)
        setattr(target, METHOD_OPTIONS, getattr(target, METHOD_OPTIONS, {}) | checked)
        return function

    if function is not None and (options or not callable(function)):
        raise TypeError("write @method, or @method(num_returns=2, ...) with only keyword options")
    return mark if function is None else mark(function)


def get_actor(name: str, namespace: str | None = None) -> ActorHandle[Any]:
    """A handle on the live actor of that name, by default in this job's namespace."""
    if not name:
        raise ValueError(f"get_actor() needs a non-empty value for the name, not {name!r}")
    checks.text("name", name)
    if namespace is not None:
        checks.text("namespace", namespace)
    if handle := runtime.get().find_actor(name, namespace, must_stay=False):
        return handle
    place = "this job's namespace" if namespace is None else f"namespace {namespace!r}"
    raise ValueError(f"Failed to look up actor {name!r}: no live actor in {place} has that name")


def list_named_actors(all_namespaces: bool = False) -> list[Any]:
    """The names in this job's namespace, or a `{"name": ..., "namespace": ...}` for each in any."""
    return runtime.get().named_actors(all_namespaces)
