"""What a simulated program holds, which is all that the checkers need to know of it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tinyray._core_worker.ref import Ref
from tinyray._model.specs import ActorSpec
from tinyray._simulator.core import SimulatedCore
from tinyray._simulator.machine import Process


class Handle(NamedTuple):
    ref: Ref
    in_order: bool
    limits: Mapping[str, int]  # of its concurrency groups, if it has any but the default

    @classmethod
    def of(cls, ref: Ref, spec: ActorSpec) -> Handle:
        limits = (
            {"": spec.max_concurrency, **dict(spec.concurrency_groups)} if spec.concurrency_groups else {}
        )
        return cls(ref, spec.max_concurrency == 1, limits)


class Holder:
    def __init__(self, process: Process, core: SimulatedCore) -> None:
        self.process = process
        self.core = core
        self.refs: list[Ref] = []
        self.handles: list[Handle] = []
        self.task_id: bytes | None = None
