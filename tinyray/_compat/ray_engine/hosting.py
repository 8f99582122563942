"""Hands users' functions and classes to Ray, in a form that turns the engine on in the worker."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import ray

from tinyray._api import strategies
from tinyray._api.options import Options

if TYPE_CHECKING:
    from tinyray._api.described import _Class, _Function

_FIXED_OPTIONS = ("max_calls", "concurrency_groups")  # Ray refuses them in `.options()`

_exported: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()


class _TurnsEngineOn:
    """It does so as it is unpickled."""

    def __reduce__(self) -> tuple[Any, ...]:
        from tinyray._compat.ray_engine.engine import attach

        return attach, (_TurnsEngineOn,)


def function_on_ray(function: _Function, options: Options) -> Any:
    code = function.function, _TurnsEngineOn()

    def task(*args: Any, **kwargs: Any) -> Any:
        return code[0](*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Iterator[Any]:
        for item in code[0](*args, **kwargs):  # noqa: UP028 (`yield from` would pass on what Ray sends in)
            yield item

    hosted = generator if inspect.isgeneratorfunction(function.function) else task
    hosted.__name__ = hosted.__qualname__ = function.name
    hosted.__module__ = function.module
    return _with_options(function, lambda: hosted, options)


def class_on_ray(described: _Class, options: Options) -> Any:
    cls = described.cls

    def hosted() -> Any:
        for name, (_, own) in described.methods.items():
            if own := {key: value for key, value in own.items() if key != "name"}:
                member = getattr(cls, name)
                ray.method(**translated_options(own))(getattr(member, "__func__", member))
        body = {"__module__": cls.__module__, "_tinyray_engine": _TurnsEngineOn()}
        return type(cls)(cls.__name__, (cls,), body)

    return _with_options(described, hosted, options)


def _with_options(source: object, hosted: Any, options: Options) -> Any:
    """Ray exports code once for each call of `ray.remote`, so what that returns is kept."""
    options = translated_options(options)
    fixed = {name: options.pop(name) for name in _FIXED_OPTIONS if name in options}
    variants, key = _exported.setdefault(source, {}), repr(fixed)
    if key not in variants:
        variants[key] = ray.remote(**fixed)(hosted()) if fixed else ray.remote(hosted())
    return variants[key].options(**options) if options else variants[key]


def translated_options(options: Options) -> Options:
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
    from tinyray._compat.ray_engine.proxies import to_ray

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
