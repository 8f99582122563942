"""Records as plain values, under the names that users see."""

from collections.abc import Container
from typing import Any

from tinyray._model import events
from tinyray._model.death import Death
from tinyray._model.resources import Demand, to_quantities


def describe_demand(demand: Demand) -> dict[str, Any]:
    return {
        "required_resources": to_quantities(demand.shape),
        "placement_group_id": demand.group.id if demand.group else None,
        "required_node_id": demand.affinity.node_id if demand.affinity else None,
        "label_selectors": [[vars(test) for test in selector] for selector in demand.selectors],
    }


def describe_death(death: Death | None) -> dict[str, Any] | None:
    return {**vars(death), "message": str(death)} if death else None


def describe_events(limit: int, *tables: Container[str]) -> list[dict[str, Any]]:
    """The latest of those about a key of `tables`: a process may host many nodes and clusters."""
    ours = [event for event in events.since(0) if any(event.id in table for table in tables)]
    asked = {e.id for e in ours if e.state == "EXITING" and not e.detail.endswith("SIGKILL in 0 s")}
    return [
        {
            "time_ms": 1000 * event.time,
            "kind": event.kind,
            "id": event.id,
            "state": event.state,
            "message": ": ".join(map(str, filter(None, (event.detail, event.death)))),
            "pid": event.worker and event.worker.pid,
            "escalated": event.id in asked and event.death is not None and event.death.step == "sigkill",
        }
        for event in ours[-limit:]
    ]
