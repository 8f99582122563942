"""Pickles a class that cannot be imported, such as one from `__main__`, once and not with each instance.

Pickling and rebuilding such a class costs far more than a call, and rebuilding it resets its attributes.
A pickle is reused only while everything in it is known to be unchanged.
"""

from __future__ import annotations

import collections
import dataclasses
import pickle
import reprlib
import sys
import types
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle

from tinyray._model.recent import Recent

_MISSING = object()
_FIXED = (
    types.NoneType,
    int,
    float,
    complex,
    str,
    bytes,
    types.ModuleType,
    types.BuiltinFunctionType,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
)
_MACHINERY = ("dataclasses", "_abc", "typing")  # what these put in a class never changes
_GENERATED = (dataclasses.__file__, reprlib.__file__, collections.__file__)  # the source of their methods


class _Changeable(Exception):
    """The class reaches something that could change in place, where no check would see it."""


class _Snapshot:
    """Every name that a class's pickle depends on, with the object that it had."""

    def __init__(self, cls: type) -> None:
        self._seen = {id(cls)}
        self._bindings: list[tuple[Mapping[str, Any], str, object]] = []
        self._cells: list[tuple[types.CellType, object]] = []
        self._namespaces: list[tuple[Mapping[str, Any], int]] = []
        self._add_class(cls)

    def is_current(self) -> bool:
        for names, name, value in self._bindings:
            if names.get(name, _MISSING) is not value:
                return False
        same_cells = all(cell.cell_contents is value for cell, value in self._cells)
        return same_cells and all(len(names) == size for names, size in self._namespaces)

    def _add_class(self, cls: type) -> None:
        names = vars(cls)
        self._namespaces.append((names, len(names)))
        for name, value in names.items():
            self._bindings.append((names, name, value))
            if not (name.startswith("__") and isinstance(value, dict | list)):
                self._add(value)
        for part in (*cls.__bases__, type(cls)):
            self._add(part)

    def _add(self, value: Any) -> None:
        if isinstance(value, _FIXED) or id(value) in self._seen:
            return
        self._seen.add(id(value))
        if isinstance(value, type):
            if _is_by_value(value):
                self._add_class(value)
        elif isinstance(value, types.FunctionType):
            if _is_by_value(value):
                self._add_function(value)
        elif isinstance(value, tuple | frozenset):
            for item in value:
                self._add(item)
        elif isinstance(value, classmethod | staticmethod):
            self._add(value.__func__)
        elif isinstance(value, property):
            for accessor in (value.fget, value.fset, value.fdel):
                self._add(accessor)
        elif type(value).__module__ not in _MACHINERY:
            raise _Changeable

    def _add_function(self, function: types.FunctionType) -> None:
        if function.__code__.co_filename.startswith(_GENERATED):
            return
        for name in _global_names(function.__code__):
            self._bindings.append((function.__globals__, name, function.__globals__.get(name, _MISSING)))
            self._add(function.__globals__.get(name))
        for cell in function.__closure__ or ():
            self._cells.append((cell, cell.cell_contents))
            self._add(cell.cell_contents)
        for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            self._add(default)


def _global_names(code: types.CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return [*code.co_names, *(name for nested in inner for name in _global_names(nested))]


_pickles: Recent[int, tuple[type, _Snapshot, bytes]] = Recent(256)
_classes: Recent[bytes, weakref.ref[type]] = Recent(1024)


def reusable_pickle(cls: type, dump: Callable[[type], bytes]) -> bytes | None:
    """None if the class has to be pickled in the ordinary way."""
    known = _pickles.get(id(cls))
    if known and known[1].is_current():
        return known[2]
    if _is_by_value(cls) and _snapshot(cls):
        return _remember(cls, dump(cls))
    return None


def load_class(pickled: bytes) -> type:
    known = _classes.get(pickled)
    cls: type | None = known() if known else None
    if cls is None:
        cls = pickle.loads(pickled)
        assert cls is not None
        _remember(cls, pickled)  # so that an instance goes back with the bytes that its sender knows
    return cls


def _remember(cls: type, pickled: bytes) -> bytes:
    _classes[pickled] = weakref.ref(cls)
    if snapshot := _snapshot(cls):
        _pickles[id(cls)] = cls, snapshot, pickled
    return pickled


def _snapshot(cls: type) -> _Snapshot | None:
    try:
        return _Snapshot(cls)
    except (_Changeable, ValueError):  # ValueError: a cell that is still empty
        return None


def ship_main_by_value() -> None:
    """In a child of `multiprocessing` the script has another name, which no worker could import either."""
    main = sys.modules.get("__main__")
    if main and main.__name__ == "__mp_main__":
        cloudpickle.register_pickle_by_value(main)


def _is_by_value(thing: Any) -> bool:
    module = sys.modules.get(thing.__module__)
    if module is None or module.__name__ == "__main__":
        return True
    if module.__name__ in cloudpickle.list_registry_pickle_by_value():
        return True
    found: object = module
    for name in thing.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is not thing and module.__name__ != "builtins"
