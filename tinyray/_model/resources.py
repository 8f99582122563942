"""Amounts of resources, in whole ten-thousandths, so that fractions add up exactly."""

from collections.abc import Mapping

from tinyray._model.record import Record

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


class Demand(Record):
    """What a task or an actor needs, and where it may run. Tasks with equal demands share leases."""

    shape: Shape = ()
    affinity: Affinity | None = None

    @property
    def is_constrained(self) -> bool:
        """Whether only the GCS can say at which node to ask."""
        return self.affinity is not None
