"""The handle on a placement group."""

from __future__ import annotations

import os
import pickle
from dataclasses import dataclass

from tinyray._api import checks, worker
from tinyray._core_worker.ref import ObjectRef
from tinyray._model.groups import GroupSpec
from tinyray._model.payloads import Payload
from tinyray._model.resources import to_quantities
from tinyray._objects.serialization import dump_error
from tinyray._wire import messages as m
from tinyray.exceptions import GetTimeoutError, TaskPlacementGroupRemoved


@dataclass(frozen=True)
class PlacementGroupID:
    _binary: bytes

    @classmethod
    def from_hex(cls, text: str) -> PlacementGroupID:
        return cls(bytes.fromhex(text))

    @classmethod
    def from_binary(cls, binary: bytes) -> PlacementGroupID:
        return cls(binary)

    @classmethod
    def from_random(cls) -> PlacementGroupID:
        return cls(os.urandom(16))

    @classmethod
    def nil(cls) -> PlacementGroupID:
        return cls(b"")

    def is_nil(self) -> bool:
        return not self._binary

    def binary(self) -> bytes:
        return self._binary

    def hex(self) -> str:
        return self._binary.hex()


class PlacementGroup:
    """A handle on a placement group. It can be passed around, and dropping it removes nothing."""

    def __init__(self, id: PlacementGroupID, bundle_cache: list[dict[str, float]] | None = None) -> None:
        self.id = id
        self.bundle_cache = bundle_cache

    @staticmethod
    def empty() -> PlacementGroup:
        """Stands for no group."""
        return PlacementGroup(PlacementGroupID.nil(), [])

    @property
    def is_empty(self) -> bool:
        return self.id.is_nil()

    @property
    def bundle_specs(self) -> list[dict[str, float]]:
        if self.bundle_cache is None:
            view = worker.require().request(m.GetGroup(self.id.hex()))
            if view is None:
                raise ValueError(f"this cluster has no placement group {self.id.hex()}")
            self.bundle_cache = bundles_of(view.spec)
        return self.bundle_cache

    @property
    def bundle_count(self) -> int:
        return len(self.bundle_specs)

    def ready(self) -> ObjectRef[PlacementGroup]:
        """A ref to this group, which is ready once every bundle is reserved."""
        core, group_id, value = worker.require(), self.id.hex(), pickle.dumps(self)

        async def when_ready() -> Payload:
            if self.is_empty or await core.directory.call_gcs(m.AwaitGroupReady(group_id)):
                return value
            removed = f"placement group {group_id} does not exist: it has been removed"
            return dump_error(TaskPlacementGroupRemoved(removed))

        return core.ref_to(when_ready)

    def wait(self, timeout_seconds: float = 30) -> bool:
        """Whether every bundle is reserved within that time. It raises if the group has been removed."""
        checks.number("timeout_seconds", timeout_seconds)
        core = worker.require()
        if (view := core.request(m.GetGroup(self.id.hex()))) and view.state == "CREATED":
            return True
        try:
            core.get([self.ready()], timeout_seconds)
        except GetTimeoutError:
            return False
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PlacementGroup) and other.id.hex() == self.id.hex()

    def __hash__(self) -> int:
        return hash(self.id.hex())

    def __repr__(self) -> str:
        return f"PlacementGroup({self.id.hex()})"


def bundles_of(spec: GroupSpec) -> list[dict[str, float]]:
    return [to_quantities(bundle.shape) for bundle in spec.bundles]


def current_group() -> PlacementGroup | None:
    terms = worker.require().me.terms
    return PlacementGroup(PlacementGroupID.from_hex(terms.group.id)) if terms and terms.group else None
