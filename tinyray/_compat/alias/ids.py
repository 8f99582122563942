"""Ray's id types. tinyray's own ids are hex strings, which these wrap whatever their length."""

from __future__ import annotations

import builtins
import os
from typing import Self

from tinyray._api.group_handle import PlacementGroupID as PlacementGroupID

__all__ = [
    *("ActorClassID", "ActorID", "ClusterID", "FunctionID", "JobID", "NodeID", "PlacementGroupID"),
    *("TaskID", "UniqueID", "WorkerID"),
]


class BaseID:
    _SIZE = 28

    def __init__(self, id: bytes) -> None:
        if not isinstance(id, bytes):
            raise TypeError(f"a {type(self).__name__} is made from bytes, not from {id!r}")
        if len(id) != self._SIZE:
            raise ValueError(f"a {type(self).__name__} has {self._SIZE} bytes, not {len(id)}")
        self._id = id

    @classmethod
    def from_binary(cls, id_bytes: bytes) -> Self:
        made = cls.__new__(cls)
        made._id = id_bytes
        return made

    @classmethod
    def from_hex(cls, hex_id: str) -> Self:
        return cls.from_binary(bytes.fromhex(hex_id))

    @classmethod
    def from_random(cls) -> Self:
        return cls(os.urandom(cls._SIZE))

    @classmethod
    def nil(cls) -> Self:
        return cls(b"\xff" * cls._SIZE)

    @classmethod
    def size(cls) -> int:
        return cls._SIZE

    def binary(self) -> bytes:
        return self._id

    __bytes__ = binary

    def hex(self) -> str:
        return self._id.hex()

    def is_nil(self) -> bool:
        return not self._id.strip(b"\xff")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BaseID) and type(other) is type(self) and other._id == self._id

    def __hash__(self) -> int:
        return hash(self._id)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.hex()})"


class UniqueID(BaseID):
    pass


class NodeID(UniqueID):
    pass


class WorkerID(UniqueID):
    pass


class FunctionID(UniqueID):
    pass


class ActorClassID(UniqueID):
    pass


class ClusterID(UniqueID):
    pass


class ActorID(BaseID):
    _SIZE = 16


class TaskID(BaseID):
    _SIZE = 24


class JobID(BaseID):
    _SIZE = 4

    @classmethod
    def from_int(cls, value: builtins.int) -> Self:
        return cls(value.to_bytes(cls._SIZE, "little"))

    def int(self) -> builtins.int:
        return int.from_bytes(self._id, "little")
