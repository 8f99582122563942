"""From Python 3.14 on, annotations are a function that runs when they are first read. It travels unrun.

cloudpickle reads a function's annotations, which fails on a name that is imported only for type checking, and
it drops a class's.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

from tinyray._objects.class_snapshot import is_by_value

IN_USE = sys.version_info >= (3, 14)

_CLASS_BODY = "__classdict__"  # the variable through which annotations see the names in a class
_COPIED = ("__qualname__", "__module__", "__doc__", "__kwdefaults__", "__dict__")


def needs_care(function: Any) -> bool:
    if not is_by_value(function):
        return False
    if _CLASS_BODY in function.__code__.co_freevars:
        return True
    # Once they have been read, they are a dict that may have been changed since.
    known = map(id, (function.__globals__, function.__builtins__, function.__kwdefaults__, function.__dict__))
    dicts = {id(part) for part in gc.get_referents(function) if type(part) is dict}
    return function.__annotate__ is not None and not dicts.difference(known)


def reduce_function(function: Any, reduce: Callable[[FunctionType], Any]) -> Any:
    """Amends what cloudpickle's `reduce` makes of a function that travels by value."""
    code, cells = function.__code__, list(function.__closure__ or ())
    if _CLASS_BODY in code.co_freevars:  # the rest of a class's body need not pickle
        body = cells[index := code.co_freevars.index(_CLASS_BODY)].cell_contents
        cells[index] = CellType({name: body[name] for name in code.co_names if name in body})
    bare = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, tuple(cells))
    for name in _COPIED:
        setattr(bare, name, getattr(function, name))
    reduced = reduce(bare)
    _, slots = reduced[2]
    del slots["__annotations__"]
    slots["__annotate__"] = function.__annotate__
    return reduced


def of_class(cls: type) -> dict[str, Any]:
    """The attribute that gives its copy the same annotations."""
    annotate = vars(cls).get("__annotate_func__")
    return {"__annotate__": annotate} if annotate else {}
