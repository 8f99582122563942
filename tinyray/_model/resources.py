"""What work needs of a node: labels, and resources in whole ten-thousandths, so that fractions add up."""

from collections.abc import Mapping
from typing import NamedTuple

from tinyray._model.environments import Environment
from tinyray._model.record import Record

NODE_ID_LABEL = "ray.io/node-id"


class LabelTest(Record):
    """The label has one of `values`, or with none that it exists."""

    key: str
    values: tuple[str, ...]
    negated: bool = False

    def __str__(self) -> str:
        condition = f"in({', '.join(self.values)})" if self.values else "exists"
        return f"{self.key}: {'!' * self.negated}{condition}"


Selector = tuple[LabelTest, ...]


def matches(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(
        (test.key in labels and (not test.values or labels[test.key] in test.values)) != test.negated
        for test in selector
    )


UNIT = 10_000

Amounts = dict[str, int]
Shape = tuple[tuple[str, int], ...]  # the sorted, hashable form of what one piece of work needs


def to_amounts(quantities: Mapping[str, float]) -> Amounts:
    return {name: round(quantity * UNIT) for name, quantity in quantities.items() if quantity}


def to_shape(quantities: Mapping[str, float]) -> Shape:
    return tuple(sorted(to_amounts(quantities).items()))


def to_quantities(amounts: Amounts | Shape) -> dict[str, float]:
    return {name: amount / UNIT for name, amount in dict(amounts).items() if amount > 0}


def fits(shape: Shape, amounts: Amounts) -> bool:
    return all(amounts.get(name, 0) >= amount for name, amount in shape)


class Affinity(Record):
    node_id: str
    soft: bool
    waits: bool = True  # for room on that node


class GroupSlot(Record):
    id: str
    index: int  # of a bundle, or -1 for any
    captures: bool  # the work that it starts goes into the group too

    def allows(self, index: int) -> bool:
        return self.index in (-1, index)


class WorkerKind(NamedTuple):
    """What is fixed for a worker's life, so that it serves only work of the same kind."""

    environment: Environment | None = None
    captured_group: str | None = None  # which its children inherit
    thread_limit: int = 1  # libraries read it once, as they load
    max_memory: int = 0
    gpu_ids: tuple[int, ...] = ()  # CUDA reads the visible devices once; only a lease knows which these are


class Demand(Record):
    """What a task or an actor needs, and where it may run. Tasks with equal demands share leases."""

    shape: Shape = ()
    affinity: Affinity | None = None
    group: GroupSlot | None = None
    spread: bool = False
    selectors: tuple[Selector, ...] = ()  # the first that some node matches holds
    preferred: Selector = ()
    environment: Environment | None = None
    max_memory: int = 0  # in bytes, or 0 for no limit
    is_retriable: bool = True  # the memory monitor ends such work first
    libraries: tuple[str, ...] = ()  # that a new worker for it should have imported already

    @property
    def is_constrained(self) -> bool:
        """Whether only the GCS can say at which node to ask."""
        return bool(self.affinity or self.group or self.spread or self.selectors or self.preferred)

    @property
    def worker_kind(self) -> WorkerKind:
        group = self.group.id if self.group and self.group.captures else None
        threads = max(1, dict(self.shape).get("CPU", 0) // UNIT)
        return WorkerKind(self.environment, group, threads, self.max_memory)

    def allows(self, labels: Mapping[str, str]) -> bool:
        return not self.selectors or any(matches(selector, labels) for selector in self.selectors)
