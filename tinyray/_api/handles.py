"""Actor handles and their methods."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, NoReturn, TypeVar, cast

from tinyray._api import options as opts
from tinyray._api.signatures import Parameters, Signature
from tinyray._core_worker.ref import Ref
from tinyray._core_worker.task import Plan
from tinyray._differences import may_have, process

if TYPE_CHECKING:
    from tinyray._core_worker.core_worker import CoreWorker
    from tinyray._core_worker.routes import Route

T_co = TypeVar("T_co", covariant=True)

_UNKNOWN_GROUP_LIMIT = 10_000


class Interface(NamedTuple):
    """What a caller has to know of an actor. It travels as bytes, inside each handle."""

    class_name: str
    in_order: bool
    methods: dict[str, tuple[Parameters, opts.Options]]
    module: str = ""
    concurrency_groups: tuple[str, ...] = ()
    max_pending_calls: int = 0
    group_limits: tuple[tuple[str, int], ...] = ()  # if it has groups; the default one is named ""


@functools.lru_cache(maxsize=256)
def read_interface(pickled: bytes) -> Interface:
    return cast(Interface, pickle.loads(pickled))


def check_group(method: str, group: str, groups: Collection[str]) -> None:
    if group and group not in groups:
        raise ValueError(
            f"{method} is to run in concurrency group {group!r}, but its actor has only {list(groups)}"
        )


def _plan(interface: Interface, method: str, options: opts.Options) -> tuple[Plan, Signature]:
    label = f"{interface.class_name}.{method}"
    spec = opts.call_spec(options, interface.module, label, method)
    check_group(label, spec.concurrency_group, interface.concurrency_groups)
    return Plan(spec, options.get("max_task_retries", 0)), Signature(label, interface.methods[method][0])


@functools.lru_cache(maxsize=256)
def _usual_plan(pickled: bytes, method: str) -> tuple[Plan, Signature]:
    """Each task that is passed a handle has a new one, and often makes a single call on it."""
    interface = read_interface(pickled)
    return _plan(interface, method, interface.methods[method][1])


@may_have("_remote", "bind", "_method_name")
class ActorMethod:
    """A method of a handle.

    Call it with `.remote(...)`. It holds the actor's hidden ref, so it keeps the actor alive.
    """

    def __init__(self, ref: Ref, interface: bytes, name: str, options: opts.Options) -> None:
        self._ref = ref
        self._interface = interface
        self._name = name
        self._options = options
        self._route: Route | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_route": None}

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(f"an actor's method cannot be called directly: write actor.{self._name}.remote(...)")

    def options(self, **options: Any) -> ActorMethod:
        merged = opts.merged(self._options, options, opts.FOR_METHODS, "actor methods")
        defaults = read_interface(self._interface).methods[self._name][1]
        if process.differences.checks_streaming_early and "num_returns" not in defaults:
            opts.check_yields(options, None)
        return ActorMethod(self._ref, self._interface, self._name, defaults | merged)

    def remote(self, /, *args: Any, **kwargs: Any) -> Any:
        """Queue a call, and return a ref to its result at once."""
        route = self._route or self._find_route()
        if kwargs or len(args) not in self._signature.accepted:
            self._signature.check(args, kwargs)
        return route.submit(args, kwargs)

    def _find_route(self) -> Route:
        core = cast("CoreWorker", self._ref._worker)
        interface, options = read_interface(self._interface), self._options
        if options is interface.methods[self._name][1]:
            plan, self._signature = _usual_plan(self._interface, self._name)
        else:
            plan, self._signature = _plan(interface, self._name, options)
        limits = dict(interface.group_limits)
        if interface.concurrency_groups and not limits:  # a stored actor's interface does not say
            limits = dict.fromkeys(("", *interface.concurrency_groups), _UNKNOWN_GROUP_LIMIT)
        self._route = core.method_route(
            plan, self._ref, interface.class_name, interface.in_order, limits, interface.max_pending_calls
        )
        opts.decorate_calls(self._route, options)
        return self._route


@may_have("_actor_id", "_ray_actor_id", "_ray_actor_creation_function_descriptor")
class ActorHandle(Generic[T_co]):
    """Stands for one actor.

    Its attributes are the actor's methods. It can be passed to tasks and to other actors.
    """

    def __init__(self, ref: Ref, interface: bytes) -> None:
        self._actor_ref = ref
        self._actor_interface = interface

    def __getattr__(self, name: str) -> ActorMethod:
        interface = read_interface(self._actor_interface)
        if name not in interface.methods:
            raise AttributeError(
                f"'ActorHandle' object has no attribute {name!r}: {interface.class_name} has no such method",
                name=name,
                obj=self,
            )
        method = vars(self)[name] = ActorMethod(
            self._actor_ref, self._actor_interface, name, interface.methods[name][1]
        )
        return method

    def __dir__(self) -> list[str]:
        return list(read_interface(self._actor_interface).methods)

    def __reduce__(self) -> tuple[Any, ...]:
        return ActorHandle, (self._actor_ref, self._actor_interface)

    def __eq__(self, other: object) -> bool:
        return (
            other._actor_ref._id == self._actor_ref._id if isinstance(other, ActorHandle) else NotImplemented
        )

    def __hash__(self) -> int:
        return hash(self._actor_ref._id)

    def __repr__(self) -> str:
        return f"Actor({read_interface(self._actor_interface).class_name}, {self._actor_ref.hex()})"
