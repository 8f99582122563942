"""What the cluster has, and what waits for it."""

from __future__ import annotations

from collections import Counter
from typing import Any

from tinyray._api import runtime, worker
from tinyray._model.resources import Shape, to_quantities
from tinyray._wire import messages as m


def nodes() -> list[dict[str, Any]]:
    """Every node that has joined, the dead ones too."""
    return runtime.get().nodes()


def cluster_resources() -> dict[str, float]:
    """What the live nodes have in all, such as `{"CPU": 8.0, ...}`."""
    return runtime.get().resources(only_free=False)


def available_resources() -> dict[str, float]:
    """What is free now. A resource of which none is free is left out."""
    return runtime.get().resources(only_free=True)


def resource_demand() -> list[dict[str, Any]]:
    """The tasks and actors that wait for resources, as `{"resources": {"CPU": 1.0}, "count": 3}` by shape."""
    counts: Counter[Shape] = Counter()
    for node in worker.require().request(m.ListNodes(fresh_load=True)):
        counts.update(node.load.waiting_by_shape() if node.alive else ())
    return [{"resources": to_quantities(shape), "count": count} for shape, count in sorted(counts.items())]
