"""The base of every typed record that crosses a socket."""

from __future__ import annotations

import functools
from types import CodeType, FunctionType
from typing import Any, ClassVar, Self, dataclass_transform

RECORD_TYPES: dict[str, type[Record]] = {}


@dataclass_transform(frozen_default=True)
class Record:
    """An immutable value that is encoded by its class name and field names.

    It is written as a dataclass is. Real ones would add a fifth to the time of every start.
    """

    _fields: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        fields = cls._fields = (*cls._fields, *cls.__annotations__)
        code = _assigning(len(fields)).replace(
            co_varnames=("self", *fields), co_names=fields, co_qualname=cls.__name__
        )
        defaults = tuple(getattr(cls, name) for name in fields if hasattr(cls, name))
        cls.__init__ = FunctionType(code, {}, argdefs=defaults)  # type: ignore[method-assign]
        if RECORD_TYPES.setdefault(cls.__name__, cls) is not cls:
            raise TypeError(f"two records are named {cls.__name__}")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"

    def replace(self, **changes: Any) -> Self:
        return type(self)(**{**vars(self), **changes})


@functools.cache
def _assigning(count: int) -> CodeType:
    """The code of an `__init__` with that many fields. Renaming them is far cheaper than compiling again."""
    names = [f"field{index}" for index in range(count)]
    body = "".join(f"self.{name} = {name}; " for name in names)
    scope: dict[str, FunctionType] = {}
    exec(f"def __init__(self, {', '.join(names)}): {body}pass", scope)
    return scope["__init__"].__code__
