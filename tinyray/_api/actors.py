"""What `@remote` makes of a class, and the functions that find actors."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar, cast, overload

from tinyray._api import checks, engines, session
from tinyray._api import options as opts
from tinyray._api.calls import pickle_code
from tinyray._api.demands import demand
from tinyray._api.handles import ActorHandle, Interface, check_group
from tinyray._api.killing import exit_actor, kill  # noqa: F401 (stored code may know them by this module)
from tinyray._api.signatures import Parameters, Signature, parameters_of
from tinyray._model.ids import new_id
from tinyray._model.specs import ActorSpec, ActorState
from tinyray._wire import messages as m
from tinyray.exceptions import ActorAlreadyExistsError

if TYPE_CHECKING:
    from tinyray._core_worker.blocking import BlockingClient

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_METHOD_OPTIONS = "__tinyray_options__"
_ASYNC_CONCURRENCY = 1000
_BUILTIN_METHODS = {
    "__ray_terminate__": parameters_of(lambda: None),
    "__ray_ready__": parameters_of(lambda: None),
    "__ray_call__": parameters_of(lambda function, /, *args, **kwargs: None),
}


class _Class:
    """What an actor class shares with its `.options()` variants. It is pickled once a session."""

    def __init__(self, cls: type) -> None:
        self.cls = cls
        self.name = cls.__name__
        self.module = opts.module_of(cls)
        constructor = cls.__init__  # type: ignore[misc]
        takes_nothing = constructor is object.__init__ and not any(
            "__new__" in vars(c) for c in cls.__mro__[:-1]
        )
        self.signature = Signature(
            self.name, () if takes_nothing else parameters_of(constructor, skip_first=True)
        )
        self.methods: dict[str, tuple[Parameters, opts.Options]] = {
            n: (p, {}) for n, p in _BUILTIN_METHODS.items()
        }
        self.is_async = False
        for name, member in inspect.getmembers(cls, _is_method):
            is_unbound = not inspect.ismethod(member) and not isinstance(
                inspect.getattr_static(cls, name), staticmethod
            )
            self.methods[name] = (
                parameters_of(member, skip_first=is_unbound),
                opts.for_code(member) | getattr(member, _METHOD_OPTIONS, {}),
            )
            self.is_async |= inspect.iscoroutinefunction(member) or inspect.isasyncgenfunction(member)
        self._exported: tuple[str, bytes] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_exported": None}

    def code(self, client: BlockingClient) -> bytes:
        if self._exported is None or self._exported[0] != client.peer.id:
            self._exported = client.peer.id, pickle_code(self.cls, f"the class {self.name}")
        return self._exported[1]


def _is_method(member: object) -> bool:
    is_wrapped = callable(member) and hasattr(member, "__wrapped__") and hasattr(member, "__get__")
    return inspect.isfunction(member) or inspect.ismethod(member) or is_wrapped


class ActorClassInheritanceException(TypeError):
    """A class named an actor class as its base."""


class ActorClass(Generic[T]):
    """Start an instance with `.remote(...)`."""

    def __init__(self, described: _Class, options: opts.Options) -> None:
        self._class = described
        self._options = options
        self.__name__, self.__doc__ = described.name, described.cls.__doc__
        self.__module__, self.__qualname__ = described.cls.__module__, described.cls.__qualname__

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        name = self.__name__
        raise TypeError(f"Actors cannot be instantiated directly: write {name}.remote(...), not {name}(...)")

    def __mro_entries__(self, bases: object) -> NoReturn:
        raise ActorClassInheritanceException(
            f"cannot inherit from the actor class {self.__name__}: put @remote on the subclass only"
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_class" not in vars(self):
            raise AttributeError(name)
        return getattr(self._class.cls, name)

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
            return self._create(args, kwargs)
        while True:
            if handle := _find(_name_in(options), options.get("namespace")):
                return handle
            try:
                return self._create(args, kwargs)
            except ActorAlreadyExistsError:
                continue

    def _create(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ActorHandle[T]:
        if engine := engines.other():
            return cast(ActorHandle[T], engine.create(self._class, self._options, args, kwargs))
        client = session.client()
        client.check_running()
        spec = self._spec(client)
        # A detached actor may restart when its creator's objects are long gone.
        values, dependencies, pins = client.values.arguments(
            spec.class_name, args, kwargs, inline=spec.detached
        )
        with client.guard:
            family = client.families.current()
        return ActorHandle(
            client.loop.run(client.actors.create, spec, values, dependencies, pins, family), spec.interface
        )

    def _spec(self, client: BlockingClient) -> ActorSpec:
        options, described = self._options, self._class
        backend = options.get("async_backend", "asyncio" if described.is_async else None)
        concurrency = options.get("max_concurrency", _ASYNC_CONCURRENCY if backend else 1)
        inherited = {"max_task_retries": options.get("max_task_retries", 0)}
        methods = {
            name: (parameters, inherited | own) for name, (parameters, own) in described.methods.items()
        }
        groups = options.get("concurrency_groups", {})
        for name, (_, own) in methods.items():
            check_group(f"{described.name}.{name}", own.get("concurrency_group", ""), groups)
        is_concurrent = concurrency > 1 or backend is not None
        in_order = not options.get("allow_out_of_order_execution", is_concurrent)
        if in_order and is_concurrent:
            raise ValueError(
                f"{'async' if backend else 'multi-threaded'} actors cannot run their calls in order: "
                "leave allow_out_of_order_execution unset, or set it to True"
            )
        interface = Interface(
            described.name,
            in_order,
            methods,
            described.module,
            tuple(groups),
            options.get("max_pending_calls", 0),
        )
        names_a_resource = "num_gpus" in options or any(map(options.get, ("resources", "accelerator_type")))
        return ActorSpec(
            id=new_id(client.random),
            class_name=described.name,
            code=described.code(client),
            interface=pickle_code(interface, f"the options of {described.name}"),
            owner=client.peer,
            demand=demand(options, default_cpus=int(names_a_resource)),
            namespace=options.get("namespace", client.job.namespace),
            name=options.get("name"),
            detached=options["lifetime"] == "detached"
            if "lifetime" in options
            else client.job.detaches_actors,
            max_restarts=min(options.get("max_restarts", 0), sys.maxsize),
            max_concurrency=concurrency,
            async_backend=backend,
            concurrency_groups=tuple(groups.items()),
        )


def _name_in(options: opts.Options) -> str:
    if "name" not in options:
        raise ValueError("get_if_exists=True needs the actor's name")
    return str(options["name"])


def make_actor_class(cls: type[T], options: opts.Options) -> ActorClass[T]:
    return ActorClass(_Class(cls), opts.merged({}, options, opts.FOR_ACTORS, "actors"))


@overload
def method(function: F, /) -> F: ...


@overload
def method(**options: Any) -> Callable[[F], F]: ...


def method(function: Any = None, /, **options: Any) -> Any:
    """Set one method's default options, such as `@method(num_returns=2)`."""
    checked = opts.merged({}, options, opts.FOR_METHODS, "actor methods")

    def mark(function: F) -> F:
        target = getattr(function, "__func__", function)
        opts.check_yields(checked, opts.yields(target))
        setattr(target, _METHOD_OPTIONS, getattr(target, _METHOD_OPTIONS, {}) | checked)
        return function

    if function is not None and (options or not callable(function)):
        raise TypeError("write @method, or @method(num_returns=2, ...) with only keyword options")
    return mark if function is None else mark(function)


def get_actor(name: str, namespace: str | None = None) -> ActorHandle[Any]:
    """A handle on the live actor of that name, by default in this job's namespace."""
    if not name:
        raise ValueError(f"get_actor() needs a non-empty value for the name, not {name!r}")
    checks.text("name", name)
    if handle := _find(name, None if namespace is None else checks.text("namespace", namespace)):
        return handle
    place = "this job's namespace" if namespace is None else f"namespace {namespace!r}"
    raise ValueError(f"Failed to look up actor with name {name!r}: no live actor has it in {place}")


@engines.forwarded("util")
def list_named_actors(all_namespaces: bool = False) -> list[Any]:
    """The names in this job's namespace, or a `{"name": ..., "namespace": ...}` for each in any."""
    from tinyray._api.state import list_actors

    named = [
        {"name": row["name"], "namespace": row["ray_namespace"]}
        for row in list_actors(filters=[("name", "!=", "")], detail=True, limit=sys.maxsize)
        if row["state"] not in (ActorState.EXITING, ActorState.DEAD)
    ]
    ours = session.client().job.namespace
    return named if all_namespaces else [actor["name"] for actor in named if actor["namespace"] == ours]


def _find(name: str, namespace: str | None) -> ActorHandle[Any] | None:
    if engine := engines.other():
        return cast("ActorHandle[Any] | None", engine.call("find_actor", name, namespace))
    client = session.client()
    spec = client.request(m.FindActor(namespace or client.job.namespace, name))
    return ActorHandle(client.loop.run(client.actors.adopt, spec), spec.interface) if spec else None
