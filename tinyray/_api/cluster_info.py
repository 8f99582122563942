"""What the cluster has, and what waits for it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from tinyray._api import engines, session
from tinyray._model.members import NodeView
from tinyray._model.resources import Amounts, Shape, to_quantities
from tinyray._wire import messages as m


@engines.forwarded()
def nodes() -> list[dict[str, Any]]:
    """Every node that has joined, the dead ones too."""
    return [
        {
            "NodeID": node.info.ref.id,
            "Alive": node.alive,
            "alive": node.alive,
            "NodeManagerAddress": node.info.ip,
            "NodeManagerHostname": node.info.hostname,
            "NodeName": node.info.ip,
            "Labels": node.info.labels,
            "Resources": to_quantities(node.info.resources) if node.alive else {},
        }
        for node in session.client().request(m.ListNodes(fresh_load=False))
    ]


@engines.forwarded()
def cluster_resources() -> dict[str, float]:
    return _sum(node.info.resources for node in _live_nodes(fresh_load=False))


@engines.forwarded()
def available_resources() -> dict[str, float]:
    """A resource of which none is free is left out."""
    return _sum(node.load.available for node in _live_nodes(fresh_load=True))


def resource_demand() -> list[dict[str, Any]]:
    """The tasks and actors that wait for resources, as `{"resources": {"CPU": 1.0}, "count": 3}` by shape."""
    counts: Counter[Shape] = Counter()
    for node in _live_nodes(fresh_load=True):
        counts.update(node.load.waiting_by_shape())
    return [{"resources": to_quantities(shape), "count": count} for shape, count in sorted(counts.items())]


def _live_nodes(*, fresh_load: bool) -> list[NodeView]:
    return [node for node in session.client().request(m.ListNodes(fresh_load)) if node.alive]


def _sum(all_amounts: Iterable[Amounts]) -> dict[str, float]:
    total: Counter[str] = Counter()
    for amounts in all_amounts:
        total.update(+Counter(amounts))
    return to_quantities(dict(total))
