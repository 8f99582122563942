"""Gives each simulated process its own copy of a function or an actor's class, as a real worker has."""

from __future__ import annotations

import abc
import types
from typing import Any

from tinyray._api.environments import pickle_code
from tinyray._objects.class_snapshot import is_by_value
from tinyray._objects.serialization import dump
from tinyray.testing._explore.activities import Process
from tinyray.testing._explore.objects import Value, as_value

_METHODS = (types.FunctionType, staticmethod, classmethod, property)


def pack_code(code: object, name: str) -> Value:
    return as_value(pickle_code(code, name, dump))  # type: ignore[arg-type]


def pack_class(cls: type, name: str) -> Value:
    """A class that is unpickled where it was defined is the original. So its members travel beside it."""
    members = {}
    if is_by_value(cls) and type(cls) in (type, abc.ABCMeta):
        members = {
            key: value
            for key, value in vars(cls).items()
            if isinstance(value, _METHODS)
            or not (key.startswith(("__", "_abc_")) or hasattr(value, "__get__"))
        }
    return pack_code((cls, members), f"the class {name}")


def load_class(code: Value, process: Process) -> Any:
    cls, members = code.load(process)
    if not members or any("__init_subclass__" in vars(base) for base in cls.__mro__[:-1]):
        return cls
    names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__, "__slots__": ()}
    return type(cls)(cls.__name__, (cls,), members | names)
