"""Pickles any exception, so that it arrives as its own class and with its attributes.

Plain pickle calls the class with `args`, which fails or garbles the message when the constructor takes
anything else. Here an exception is rebuilt field by field, unless its class says how it is to be pickled.
"""

from __future__ import annotations

import copyreg
import reprlib
from collections.abc import Callable
from typing import Any, NoReturn

from tinyray._boundary import is_interrupt
from tinyray.exceptions import _blank, _fields, _group_parts, _is_compiled, _reduction, _set_fields

Copier = Callable[[object], Any]  # pickles a value and loads it again

_PLAIN = frozenset({type(None), bool, int, float, str, bytes})
_MOST_DEPTH = 5  # of the containers that are searched for the part that will not pickle
_FAILED = object()


class LeftBehind:
    """Takes the place of a member of an exception that would not pickle, such as a socket."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text

    def __getattr__(self, name: str) -> NoReturn:
        text = vars(self).get("_text")
        raise AttributeError(f"{text} would not pickle, so the exception came without it: no {name!r} here")


class Reduced:
    """Is pickled as the tuple that it was given, which is in the form that `__reduce__` returns."""

    def __init__(self, *reduced: Any) -> None:
        self._reduced = reduced

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def reduce_error(error: BaseException, copy: Copier) -> Any:
    if (cls := type(error)).__module__ == "tinyray.exceptions":
        return NotImplemented
    fields, attributes = _fields(error), dict(vars(error))
    if isinstance(error, AttributeError):
        fields.pop("obj", None)  # the whole object that lacked the attribute
    is_plain = len(fields) == 1 and not attributes and _PLAIN.issuperset(map(type, error.args))
    if cls.__module__ == "builtins" and is_plain:
        return NotImplemented
    if _is_compiled(cls) or _pickles_itself(cls):
        trial = _attempt(lambda: copy(_in_its_own_way(error, copy)))
        if isinstance(trial, BaseException):
            dropped = {name: value for name, value in attributes.items() if name not in vars(trial)}
            state = (
                _portable_values(fields, copy) if _is_compiled(cls) else {},
                _portable_values(dropped, copy),
            )
            return _same, (_in_its_own_way(error, copy),), state, None, None, _fill
    parts = _group_parts(error)
    bases = (base for base in cls.__mro__ if issubclass(base, BaseException))
    nearest = next(base for base in bases if _can_rebuild(base, parts, copy))
    state = _portable_values(fields, copy), _portable_values(attributes, copy)
    return _blank, (nearest, *parts), state, None, None, _fill


def _pickles_itself(cls: type) -> bool:
    """A `__reduce__` that is inherited past a new constructor was not written for that constructor."""
    if cls in copyreg.dispatch_table:
        return True
    for base in cls.__mro__:
        if base.__module__ == "builtins":
            break
        if vars(base).keys() & {"__reduce__", "__reduce_ex__"}:
            return True
        if "__init__" in vars(base):
            break
    return False


def _in_its_own_way(error: BaseException, copy: Copier) -> Reduced:
    reducer: Any = copyreg.dispatch_table.get(type(error), _reduction)
    make, arguments, *more = reducer(error)
    return Reduced(make, _portable(arguments, copy, 0), *more)


def _can_rebuild(cls: type[BaseException], group_parts: tuple[object, ...], copy: Copier) -> bool:
    if cls.__module__ == "builtins":
        return True
    return _attempt(lambda: _blank(copy(cls), *group_parts)) is not _FAILED


def _portable_values(members: dict[Any, Any], copy: Copier, depth: int = 0) -> dict[Any, Any]:
    return {name: _portable(value, copy, depth) for name, value in members.items()}


def _portable(value: Any, copy: Copier, depth: int) -> Any:
    if type(value) in _PLAIN or _attempt(lambda: copy(value)) is not _FAILED:
        return value
    if depth < _MOST_DEPTH:
        if type(value) in (list, tuple):
            return type(value)(_portable(item, copy, depth + 1) for item in value)
        if type(value) is dict and _PLAIN.issuperset(map(type, value)):
            return _portable_values(value, copy, depth + 1)
    describer = reprlib.Repr()  # which survives a `__repr__` that raises
    describer.maxother = 200
    return LeftBehind(describer.repr(value))


def _attempt(action: Callable[[], Any]) -> Any:
    try:
        return action()
    except Exception as problem:
        if is_interrupt(problem):
            raise
        return _FAILED


def _same(error: BaseException) -> BaseException:
    return error


def _fill(error: BaseException, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    _set_fields(error, state[0])
    vars(error).update(state[1])
