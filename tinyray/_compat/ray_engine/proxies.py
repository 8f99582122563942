"""tinyray's refs, generators, handles and placement groups, each wrapped around one of Ray's."""

from __future__ import annotations

import asyncio
import contextlib
import sys
import weakref
from collections.abc import Generator
from concurrent.futures import Future, InvalidStateError
from typing import Any, NoReturn

import cloudpickle
import ray
from ray.util.placement_group import PlacementGroup as TheirGroup

from tinyray._api import options as opts
from tinyray._api import strategies
from tinyray._api.group_handle import PlacementGroup, PlacementGroupID
from tinyray._api.handles import ActorHandle, ActorMethod
from tinyray._api.objects import wait
from tinyray._compat.ray_engine import long_waits, nursery
from tinyray._compat.ray_engine.errors import translated, translating
from tinyray._core_worker.generator import ObjectRefGenerator
from tinyray._core_worker.ref import ObjectRef
from tinyray._objects import serialization


class Proxy:
    __slots__ = ()
    _raw: Any
    _call: nursery.Call | None = None  # set if a nursery waits to hear that its error was fetched

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Proxy) and self._raw == other._raw

    def __hash__(self) -> int:
        return hash(self._raw)

    def __repr__(self) -> str:
        return repr(self._raw)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._call:
            self._call.is_shared = True
        return type(self), (self._raw,)

    def _delivered(self) -> None:
        if self._call:
            self._call.is_delivered = True


class RayRef(Proxy, ObjectRef[Any]):
    def __init__(self, raw: Any) -> None:
        self._raw = raw
        self._id = raw.binary()
        self._worker = None  # type: ignore[assignment]

    def future(self) -> Future[Any]:
        future: Future[Any] = Future()
        future.object_ref = self  # type: ignore[attr-defined]

        def fulfil(done: Future[Any]) -> None:
            self._delivered()
            with contextlib.suppress(InvalidStateError):  # it was cancelled
                if (error := done.exception()) is None:
                    future.set_result(done.result())
                else:
                    future.set_exception(translated(error))

        self._raw.future().add_done_callback(fulfil)
        return future

    def __await__(self) -> Generator[Any, None, Any]:
        return self._awaited().__await__()

    async def _awaited(self) -> Any:
        done = self._raw.future()
        with long_waits.watched():
            await nursery.until_done(done)
        self._delivered()
        with translating():
            return done.result()


class RayGenerator(Proxy, ObjectRefGenerator):
    def __init__(self, raw: Any) -> None:
        self._raw = raw
        self._ahead = nursery.ReadAhead(raw)

    def _take(self, end: type[Exception]) -> Any:
        """None if the next step would block."""
        items = self._ahead
        if not items.ahead and items.read() is None:
            return None
        if not items.ahead:
            raise end
        ref = RayRef(items.ahead.popleft())
        if call := self._call:
            ref._call, call.proxies[1:] = call, [weakref.ref(ref)]
        return ref

    def __next__(self) -> Any:
        while (ref := self._take(StopIteration)) is None:
            wait([self], fetch_local=False)  # type: ignore[arg-type]
        return ref

    async def __anext__(self) -> Any:
        if self._call is None:
            return RayRef(await anext(self._raw))
        while (ref := self._take(StopAsyncIteration)) is None:  # the nursery reads it too, so no `anext`
            await asyncio.sleep(nursery.POLL_SECONDS / 10)
            nursery.current()
        return ref

    def completed(self) -> Any:
        ref = RayRef(self._raw.completed())
        ref._call = self._call
        return ref

    def next_ready(self) -> bool:
        return bool(self._ahead.ahead or self._raw.next_ready())

    def is_finished(self) -> bool:
        return not self._ahead.ahead and bool(self._raw.is_finished())

    def __reduce__(self) -> NoReturn:
        ObjectRefGenerator.__reduce__(self)


class RayHandle(Proxy, ActorHandle[Any]):
    def __init__(self, raw: Any) -> None:
        self._raw = raw

    def __getattr__(self, name: str) -> ActorMethod:
        if name == "_raw" or not isinstance(getattr(self._raw, name), ray.actor.ActorMethod):
            raise AttributeError(f"{self!r} has no method {name!r}")
        return RayMethod(self._raw, name, {})

    def __dir__(self) -> list[str]:
        return dir(self._raw)


class RayMethod(ActorMethod):
    def __init__(self, actor: Any, name: str, options: opts.Options) -> None:
        self._actor, self._name, self._options = actor, name, options

    def options(self, **options: Any) -> ActorMethod:
        merged = opts.merged(self._options, options, opts.FOR_METHODS, "actor methods")
        return RayMethod(self._actor, self._name, merged)

    def remote(self, /, *args: Any, **kwargs: Any) -> Any:
        method = getattr(self._actor, self._name)
        if self._options:
            method = method.options(**translated_options(self._options))
        result = start(method, args, kwargs)
        if self._name != "__ray_terminate__":
            nursery.adopt_call(result, self._actor)
        return result


class RayGroup(Proxy, PlacementGroup):
    def __init__(self, raw: Any) -> None:
        self._raw = raw
        super().__init__(PlacementGroupID(b"" if raw.is_empty else raw.id.binary()), raw.bundle_specs)

    def ready(self) -> Any:
        return RayRef(_group_when_ready.remote(self._raw.ready()))

    def wait(self, timeout_seconds: float = 30) -> bool:
        with translating():
            return bool(self._raw.wait(timeout_seconds))


_group_when_ready = ray.remote(num_cpus=0)(lambda raw: RayGroup(raw))

_PROXIES: dict[type, Any] = {
    ray.ObjectRef: RayRef,
    ray.ObjectRefGenerator: RayGenerator,
    ray.actor.ActorHandle: RayHandle,
    TheirGroup: RayGroup,
}


def to_ray(value: Any) -> Any:
    if type(value) is ObjectRef:
        raise ValueError(f"{value!r} belongs to an earlier session, which was not on the Ray engine")
    if isinstance(value, list):
        return [to_ray(item) for item in value]
    return value._raw if isinstance(value, Proxy) else value


def from_ray(value: Any) -> Any:
    if isinstance(value, list):
        return [from_ray(item) for item in value]
    return _PROXIES[type(value)](value) if type(value) in _PROXIES else value


_shared: dict[type, Any] = {}


def share_serializers() -> None:
    """Bring Ray's pickler in line with what has been registered with tinyray's."""
    for name in cloudpickle.list_registry_pickle_by_value() & sys.modules.keys():
        ray.cloudpickle.register_pickle_by_value(sys.modules[name])
    if _shared != serialization._custom:
        for cls in _shared.keys() - serialization._custom.keys():
            ray.util.deregister_serializer(cls)
        for cls, (serializer, deserializer) in serialization._custom.items():
            ray.util.register_serializer(cls, serializer=serializer, deserializer=deserializer)
        _shared.clear()
        _shared.update(serialization._custom)


def start(remote: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    def argument(value: Any) -> Any:
        if not isinstance(value, ObjectRef):
            return value
        if isinstance(value, RayRef):
            value._delivered()  # its error would come out of this call
        return to_ray(value)

    share_serializers()
    with translating():
        return from_ray(remote.remote(*map(argument, args), **{k: argument(v) for k, v in kwargs.items()}))


def translated_options(options: opts.Options) -> opts.Options:
    options = {name: _translated(value) for name, value in options.items() if name != "get_if_exists"}
    if options.pop("async_backend", None) == "trio":
        raise ValueError('async_backend="trio" is not possible on the Ray engine, whose actors run asyncio')
    if options.pop("max_memory", 0):
        raise ValueError("max_memory is not possible on the Ray engine, which limits no single worker")
    if options.pop("timeout", 0):
        raise ValueError("the timeout option is not possible on the Ray engine, which cannot time a call")
    if options.get("_generator_backpressure_num_objects") == 0:
        options["_generator_backpressure_num_objects"] = -1
    return options


def _translated(value: Any) -> Any:
    theirs = ray.util.scheduling_strategies
    match value:
        case strategies.NodeLabelSchedulingStrategy():
            return theirs.NodeLabelSchedulingStrategy(_labels(value.hard), soft=_labels(value.soft))
        case strategies.NodeAffinitySchedulingStrategy() | strategies.PlacementGroupSchedulingStrategy():
            return getattr(theirs, type(value).__name__)(**{k: to_ray(v) for k, v in vars(value).items()})
        case dict():
            return dict(value)
    return to_ray(value)


def _labels(tests: Any) -> dict[str, Any]:
    theirs = ray.util.scheduling_strategies
    operators = ((theirs.Exists, theirs.DoesNotExist), (theirs.In, theirs.NotIn))
    return {test.key: operators[bool(test.values)][test.negated](*test.values) for test in tests}
