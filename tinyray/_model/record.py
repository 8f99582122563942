"""The base of every typed record that crosses a socket."""

from __future__ import annotations

import dataclasses
from typing import Any, Self, dataclass_transform

RECORD_TYPES: dict[str, type[Record]] = {}


@dataclass_transform(frozen_default=True)
class Record:
    """An immutable value that is encoded by its class name and field names.

    Only `__init__` is generated for each class: full dataclasses would add 30 ms to every start.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.__doc__ = cls.__doc__ or cls.__name__  # or dataclass spends time on writing one
        dataclasses.dataclass(cls, eq=False, repr=False, match_args=False)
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
