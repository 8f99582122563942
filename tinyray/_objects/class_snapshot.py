"""Tells cheaply whether a class, or anything that its pickle holds, has changed."""

from __future__ import annotations

import collections
import copyreg
import dataclasses
import enum
import gc
import operator
import reprlib
import sys
import types
from collections.abc import Collection, Mapping
from typing import Any

import cloudpickle

_MISSING = object()
_FIXED = frozenset(
    {types.NoneType, types.EllipsisType, bool, int, float, complex, str, bytes}
    | {types.GetSetDescriptorType, types.MemberDescriptorType, types.WrapperDescriptorType}
)
_MACHINERY = ("dataclasses", "typing")  # their objects do not change, but may name the user's classes
_ALIASES = (types.GenericAlias, types.UnionType)
_GENERATED = (dataclasses.__file__, reprlib.__file__, collections.__file__)  # the source of their methods
_NOT_PICKLED = ("_abc_impl", "__annotate_func__")
_REBINDABLE = operator.attrgetter("__code__", "__defaults__", "__kwdefaults__")


class Changeable(Exception):
    """The class reaches something that could change in place, where no check would see it."""


class Snapshot:
    """Every name that a class's pickle depends on, with the object that it had."""

    def __init__(self, cls: type) -> None:
        self.classes: list[type] = []  # those that the pickle holds by value, this one first
        self._seen: dict[int, object] = {id(cls): cls}
        self._globals: dict[tuple[int, str], tuple[Mapping[str, Any], str, object]] = {}
        self._cells: list[tuple[types.CellType, object]] = []
        self._functions: list[tuple[types.FunctionType, tuple[object, ...]]] = []
        self._views: list[Collection[object]] = []  # live views of the keys and values of namespaces
        self._add_class(cls)
        self._contents = self._read_views()

    def is_current(self) -> bool:
        contents = self._read_views()
        return (
            len(contents) == len(self._contents)
            and all(map(operator.is_, contents, self._contents))
            and all(names.get(name, _MISSING) is value for names, name, value in self._globals.values())
            and all(_content(cell) is value for cell, value in self._cells)
            and all(all(map(operator.is_, _REBINDABLE(f), parts)) for f, parts in self._functions)
        )

    def _read_views(self) -> list[object]:
        contents: list[object] = []
        for view in self._views:
            contents += view
            contents.append(view)  # so that an item cannot pass for one of the next view
        return contents

    def _add_class(self, cls: type) -> None:
        self.classes.append(cls)
        copyreg._slotnames(cls)  # type: ignore[attr-defined]  # or pickle adds this cache later, as a change
        names = vars(cls)
        self._views += names.keys(), names.values()
        for name, value in list(names.items()):
            if name.startswith("__") and type(value) in (dict, list):  # such as `__annotations__`
                self._add_container(value)
            elif name not in _NOT_PICKLED:
                self._add(value)
        for part in (*cls.__bases__, type(cls)):
            self._add(part)

    def _add_container(self, container: dict[Any, Any] | list[Any]) -> None:
        for view in (container.keys(), container.values()) if isinstance(container, dict) else (container,):
            self._views.append(view)
            for item in list(view):
                self._add(item)

    def _add(self, value: Any) -> None:
        kind = type(value)
        if kind in _FIXED or value is _MISSING or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if issubclass(kind, type):
            if is_by_value(value):
                self._add_class(value)
        elif kind is types.FunctionType:
            if is_by_value(value):
                self._add_function(value)
        elif kind is types.ModuleType:
            if _is_registered(value.__name__) or sys.modules.get(value.__name__) is not value:
                raise Changeable
        else:
            for part in _parts(value):
                self._add(part)

    def _add_function(self, function: types.FunctionType) -> None:
        if function.__code__.co_filename.startswith(_GENERATED):
            return
        self._functions.append((function, _REBINDABLE(function)))
        names = function.__globals__
        for name in _global_names(function.__code__):
            self._globals[id(names), name] = names, name, names.get(name, _MISSING)
            self._add(names.get(name))
        for cell in function.__closure__ or ():
            self._cells.append((cell, _content(cell)))
            self._add(_content(cell))
        self._add(function.__defaults__)
        self._add_container(vars(function))
        if function.__kwdefaults__:
            self._add_container(function.__kwdefaults__)
        if getattr(function, "__annotate__", None) is None:  # or reading them would evaluate them
            self._add(tuple(function.__annotations__.values()))
        else:
            self._add(getattr(function, "__annotate__", None))


def _parts(value: Any) -> Collection[object]:
    """What an object that cannot change is made of."""
    kind = type(value)
    if kind in (tuple, frozenset):
        return list(value)
    if kind in (classmethod, staticmethod):
        return [value.__func__]
    if kind is property:
        return [value.fget, value.fset, value.fdel]
    if kind is types.BuiltinFunctionType:
        return [value.__self__]
    if issubclass(kind, enum.Enum):
        return [kind]
    if kind is types.MappingProxyType and not value:  # a field's metadata
        return []
    if kind.__module__ in _MACHINERY or kind in _ALIASES:
        parts = gc.get_referents(value)
        return [item for part in parts for item in (part.values() if type(part) is dict else [part])]
    raise Changeable


def _content(cell: types.CellType) -> object:
    return (gc.get_referents(cell) or [_MISSING])[0]


def _global_names(code: types.CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return [*code.co_names, *(name for nested in inner for name in _global_names(nested))]


def is_by_value(thing: Any) -> bool:
    """Whether a class or function is pickled whole, since no worker could import it."""
    module = thing.__module__
    return module == "__main__" or _is_registered(module) or (module != "builtins" and not is_found(thing))


def is_plainly_importable(thing: Any) -> bool:
    """A quick look, which may say no to one that is."""
    name = getattr(thing, "__module__", None)
    if type(name) is not str or name == "__main__" or cloudpickle.list_registry_pickle_by_value():
        return False
    return getattr(sys.modules.get(name), thing.__qualname__, None) is thing


def is_found(thing: Any) -> bool:
    """Whether its module and name lead to it."""
    found: object = sys.modules.get(thing.__module__)
    for name in thing.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is thing


def _is_registered(module: str | None) -> bool:
    return any(f"{module}.".startswith(f"{name}.") for name in cloudpickle.list_registry_pickle_by_value())
