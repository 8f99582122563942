"""Puts the stand-ins in place for the length of a run, and the originals back."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tinyray.testing._explore import stand_ins

# They need the real thing: to wait for real processes and sockets, or to run the simulation itself.
_SPARED_MODULES = ("_thread", "posix", "subprocess", "selectors", "tinyray.testing._explore.stand_ins")


class Place(NamedTuple):
    assign: Callable[[object], object]
    original: object
    stand_in: object


class Swaps:
    """`from time import sleep` makes a reference of its own, as do a default argument and a closure.

    The garbage collector knows them all. Asking it is slow, so that is done once for all runs.
    """

    def __init__(self) -> None:
        pairs = stand_ins.by_original()
        self._stand_in = {id(real): stand_in for real, stand_in in pairs}
        self._original = {id(stand_in): real for real, stand_in in reversed(pairs)}
        self._modules = set(sys.modules)
        self._places = list(self._find([real for real, _ in pairs]))
        for owner, name, stand_in in stand_ins.by_name():
            self._places.append(Place(_setter(owner, name), vars(owner)[name], stand_in))

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        try:
            for assign, _, stand_in in self._places:
                assign(stand_in)
            yield
        finally:
            if len(sys.modules) != len(self._modules):
                self._add_new_modules()
            for assign, original, _ in self._places:
                assign(original)

    def _add_new_modules(self) -> None:
        """One that was imported during the run has taken stand-ins."""
        names, self._modules = sys.modules.keys() - self._modules, set(sys.modules)
        for module in [sys.modules[name] for name in names]:
            for name, value in list(getattr(module, "__dict__", {}).items()):
                if original := self._original.get(id(value)):
                    self._places.append(Place(_setter(module, name), original, value))

    def _find(self, originals: list[object]) -> Iterator[Place]:
        spared = {id(vars(sys.modules[name])) for name in _SPARED_MODULES if name in sys.modules}
        spared.add(id(self._original))
        holders = [one for one in gc.get_referrers(*originals) if id(one) not in spared]
        parts = [one for one in holders if type(one) is tuple or _is_class_namespace(one)]
        for owner in gc.get_referrers(*parts):
            if isinstance(owner, type):
                yield from self._among(vars(owner), functools.partial(_setter, owner))
            elif type(owner) is types.FunctionType and (defaults := owner.__defaults__):
                swapped = tuple(self._stand_in.get(id(value), value) for value in defaults)
                yield Place(_setter(owner, "__defaults__"), defaults, swapped)
        for holder in holders:
            if type(holder) is types.CellType:
                yield from self._among(
                    {"cell_contents": holder.cell_contents}, functools.partial(_setter, holder)
                )
            elif not isinstance(holder, type | stand_ins.StandIn) and not _is_class_namespace(holder):
                names = holder if type(holder) is dict else getattr(holder, "__dict__", {})
                if id(names) not in spared and "_simulated" not in names:  # a stand-in's own has that
                    yield from self._among(
                        names, lambda key, names=names: functools.partial(names.__setitem__, key)
                    )

    def _among(self, values: Any, setter: Callable[..., Callable[[object], object]]) -> Iterator[Place]:
        for key, value in list(values.items()):
            if stand_in := self._stand_in.get(id(value)):
                yield Place(setter(key), value, stand_in)


def _is_class_namespace(holder: object) -> bool:
    return type(holder) is dict and "__module__" in holder and "_simulated" not in holder


def _setter(owner: Any, name: str) -> Callable[[object], object]:
    if not isinstance(owner, type):
        return functools.partial(setattr, owner, name)
    (namespace,) = gc.get_referents(vars(owner))  # a built-in class, such as datetime, refuses `setattr`

    def assign(value: object) -> None:
        namespace[name] = value
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))

    return assign
