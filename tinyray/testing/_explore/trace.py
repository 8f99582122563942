"""Says what happened in a run, in the user's terms, and in the same words whenever it is replayed."""

from __future__ import annotations

import functools
import os
import sys
import sysconfig
from collections import deque
from types import FrameType
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_LIBRARIES = (
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")),
    _PACKAGE + os.sep,
    "<frozen",
)
_KEPT_LINES = 500  # at each end of a long run
_SHOWN_ITEMS = 4
_SHOWN_CHARACTERS = 60


class Trace:
    def __init__(self) -> None:
        self._first: list[str] = []
        self._last: deque[str] = deque(maxlen=_KEPT_LINES)
        self._count = 0

    def add(self, line: str) -> None:
        self._count += 1
        (self._first if self._count <= _KEPT_LINES else self._last).append(line)

    def lines(self) -> list[str]:
        omitted = self._count - 2 * _KEPT_LINES
        return [*self._first, *([f"... {omitted:,} more lines ..."] if omitted > 0 else []), *self._last]


@functools.lru_cache(maxsize=1024)
def is_users(filename: str) -> bool:
    return not filename.startswith(_LIBRARIES)


def place_of(frame: FrameType | None) -> str:
    """Such as " at shop.py:12", for the innermost of the user's own frames."""
    while frame and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return f" at {os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else ""


def here() -> str:
    return place_of(sys._getframe(1))


def _ungrouped(error: BaseException) -> BaseException:
    return _ungrouped(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def origin_of(error: BaseException) -> str:
    place, link = "", _ungrouped(error).__traceback__
    while link:
        if is_users(filename := link.tb_frame.f_code.co_filename):
            place = f" at {os.path.basename(filename)}:{link.tb_lineno}"
        link = link.tb_next
    return place


class Labelled:
    """One of the simulation's own objects, which has a name in the trace."""

    __slots__ = ()

    def _label(self) -> str:
        raise NotImplementedError


def show(value: Any, depth: int = 0) -> str:
    """It runs no `__repr__` of the user's, which could have effects or hold an address."""
    kind = type(value)
    if kind is str:
        return repr(value[:_SHOWN_CHARACTERS]) + "..." * (len(value) > _SHOWN_CHARACTERS)
    if value is None or kind in (bool, float) or (kind is int and value.bit_length() < 128):
        return repr(value)
    if issubclass(kind, Labelled):
        return str(value._label())
    if kind not in (list, tuple, dict) or depth > 1:
        return f"<{kind.__name__}>"
    items = [
        f"{show(item, 2)}: {show(value[item], depth + 1)}" if kind is dict else show(item, depth + 1)
        for item, _ in zip(value, range(_SHOWN_ITEMS), strict=False)
    ]
    left, right = "{}" if kind is dict else "[]" if kind is list else "()"
    return left + ", ".join(items + ["..."] * (len(value) > _SHOWN_ITEMS)) + right


def show_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    return ", ".join([*map(show, args), *(f"{name}={show(value)}" for name, value in kwargs.items())])


def show_error(error: BaseException) -> str:
    error = _ungrouped(error)
    while isinstance(cause := vars(error).get("cause"), BaseException):  # of a task's error
        error = cause
    text = next((a for a in error.args if type(a) is str), show_arguments(error.args, {}))
    text = text.partition("\n")[0][: 2 * _SHOWN_CHARACTERS]
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
