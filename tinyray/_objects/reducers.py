"""Pickles some common objects on which cloudpickle fails, mostly as parts of a script's classes."""

from __future__ import annotations

import functools
import marshal
import types
import weakref
from collections.abc import Callable
from typing import Any

from tinyray._objects.class_snapshot import is_by_value


def _reduce_code(code: types.CodeType) -> Any:
    """cloudpickle drops the file's name, which tracebacks and coverage need."""
    return marshal.loads, (marshal.dumps(code),)


def _reduce_cached_property(value: Any) -> Any:
    """It holds a lock before Python 3.12."""
    return functools.cached_property, (value.func,), {"attrname": value.attrname}


def _reduce_cached_function(value: Any) -> Any:
    """It is pickled by its name, which a worker cannot look up in the script."""
    if not hasattr(value, "__qualname__") or is_by_value(value):
        return _cached, (value.__wrapped__, value.cache_parameters())
    return NotImplemented


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def _reduce_weak_keys(value: Any) -> Any:
    """`functools.singledispatch` keeps one."""
    return type(value), (), None, None, iter(list(value.items()))


def reduce_pydantic(value: Any) -> Any:
    """Models share parts of their schemas, and a validator cannot be built from one that is half loaded."""
    if type(value).__name__ not in ("SchemaValidator", "SchemaSerializer"):
        return NotImplemented
    make, arguments = value.__reduce__()
    return make, _unshared(arguments, {})


def _unshared(part: Any, copies: dict[int, Any]) -> Any:
    if type(part) is tuple:
        return tuple(_unshared(item, copies) for item in part)
    if type(part) is list:
        return [_unshared(item, copies) for item in part]
    if type(part) is dict and id(part) not in copies:
        copy = copies[id(part)] = {}
        copy.update((key, _unshared(item, copies)) for key, item in part.items())
    return copies.get(id(part), part)


# Each returns what `__reduce__` would, or NotImplemented.
BY_TYPE: dict[type, Callable[[Any], Any]] = {
    types.CodeType: _reduce_code,
    functools.cached_property: _reduce_cached_property,
    type(functools.cache(abs)): _reduce_cached_function,
    weakref.WeakKeyDictionary: _reduce_weak_keys,
}
