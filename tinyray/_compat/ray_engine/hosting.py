"""Hands users' functions and classes to Ray, in a form that turns the engine on in the worker."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import ray

from tinyray._api.options import Options
from tinyray._compat.ray_engine.proxies import translated_options

if TYPE_CHECKING:
    from tinyray._api.described import _Class, _Function

_FIXED_OPTIONS = ("max_calls", "concurrency_groups")  # Ray refuses them in `.options()`

_exported: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()


def function_on_ray(function: _Function, options: Options, switch: object) -> Any:
    """`switch` travels with the code, and turns the engine on as it is unpickled."""
    code = function.function, switch

    def task(*args: Any, **kwargs: Any) -> Any:
        return code[0](*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Iterator[Any]:
        for item in code[0](*args, **kwargs):  # noqa: UP028 (`yield from` would pass on what Ray sends in)
            yield item

    hosted = generator if inspect.isgeneratorfunction(function.function) else task
    hosted.__name__ = hosted.__qualname__ = function.name
    hosted.__module__ = function.module
    return _with_options(function, lambda: hosted, options)


def class_on_ray(described: _Class, options: Options, switch: object) -> Any:
    cls = described.cls

    def hosted() -> Any:
        for name, (_, own) in described.methods.items():
            if own := {key: value for key, value in own.items() if key != "name"}:
                member = getattr(cls, name)
                ray.method(**translated_options(own))(getattr(member, "__func__", member))
        body = {"__module__": cls.__module__, "_tinyray_engine": switch}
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
