"""Keeps `super()` and `super(Name, self)` working in an actor class.

`@remote` binds the name to an `ActorClass`, and `super` takes only a real class. A method that mentions
`super` has a hidden variable, `__class__`. So the one instruction that loads the name loads that instead.
"""

from __future__ import annotations

import dis
import functools
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from tinyray._api.wrappers import wrapped_by

_HOLDERS = ("__func__", "__wrapped__", "fget", "fset", "fdel", "func")  # of the standard descriptors


def point_super_at(cls: type) -> None:
    seen: dict[int, object] = {}
    for member in list(vars(cls).values()):
        for function in _functions_in(member, seen):
            cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
            if "__class__" in cells and _holds(cells["__class__"], cls):
                function.__code__ = _rewritten(function.__code__, cls.__name__)


def hidden_from_pickle(member: Any) -> Any:
    """An attribute of an actor class, or a copy of it if it is a function that uses `super`.

    The class travels by value. If pickle found such a function by its name, the worker would import it, and
    its `__class__` would be the module's class and not the one that travelled.
    """
    inner = _functions_in(member, {})
    if not (inspect.isfunction(member) and any("__class__" in f.__code__.co_freevars for f in inner)):
        return member
    copy = FunctionType(member.__code__, member.__globals__, None, member.__defaults__, member.__closure__)
    copy.__kwdefaults__ = member.__kwdefaults__
    return functools.update_wrapper(copy, member)


def _holds(cell: Any, cls: type) -> bool:
    try:
        return cell.cell_contents is cls
    except ValueError:  # it is empty
        return False


def _functions_in(member: object, seen: dict[int, object]) -> Iterator[FunctionType]:
    """Itself, and those behind its decorators."""
    if id(member) in seen or not hasattr(type(member), "__get__"):
        return
    seen[id(member)] = member
    if inspect.isfunction(member):
        yield member
    for name in _HOLDERS:
        yield from _functions_in(getattr(member, name, None), seen)
    for _, inner in wrapped_by(member):
        yield from _functions_in(inner, seen)


def _rewritten(code: CodeType, name: str) -> CodeType:
    if "__class__" not in code.co_freevars:
        return code
    slot = len({*code.co_varnames, *code.co_cellvars}) + code.co_freevars.index("__class__")
    data, steps = bytearray(code.co_code), list(dis.get_instructions(code))
    for before, step, after in zip(steps, steps[1:], steps[2:], strict=False):
        follows_super = (before.opname, before.argval) == ("LOAD_GLOBAL", "super")
        is_name = step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and step.argval == name
        if follows_super and is_name and after.opname.startswith(("LOAD_FAST", "LOAD_DEREF")) and slot < 256:
            padding = [dis.opmap["NOP"], 0] * ((after.offset - step.offset) // 2 - 1)
            data[step.offset : after.offset] = [dis.opmap["LOAD_DEREF"], slot, *padding]
    constants = (_rewritten(c, name) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_code=bytes(data), co_consts=tuple(constants))
