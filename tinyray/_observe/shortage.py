"""Says which resource some work waits for, and who holds it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tinyray._model.resources import LabelTest, Selector, matches
from tinyray._observe.phrases import listed
from tinyray._wire.messages import Row

_DEMAND_FIELDS = ("required_resources", "placement_group_id", "required_node_id", "label_selectors")


def shortage(work: Row, rows: dict[str, dict[str, Row]]) -> str:
    """The rest of a sentence about a task or an actor. `rows` are by kind and id."""
    needs = work["required_resources"]
    group = rows["placement_group"].get(work["placement_group_id"])
    if group and group["state"] != "CREATED":
        return f"waits for its placement group. {explain_group(group, rows)}"
    nodes = allowed_nodes(work, rows["node"].values())
    if not nodes:
        return f"waits for a node: none that takes work has {_conditions(work)}."
    rooms = [node["resources_total"] for node in nodes]
    if group:
        rooms = [bundle["unit_resources"] for bundle in group["bundles"]]
    if all(lacking(needs, room) for room in rooms):
        missing = min((lacking(needs, room) for room in rooms), key=len)
        place = "bundle of its group" if group else "node that it may use"
        return f"needs {_amounts(needs)}, and no {place} has that much {listed(missing)}."
    nodes = [node for node in nodes if not lacking(needs, node["resources_total"])]
    users = [
        worker
        for worker in rows["worker"].values()
        if worker["placement_group_id"] == work["placement_group_id"]
        and any(worker["node_id"] == node["node_id"] for node in nodes)
    ]
    starting = [(user["actor_id"], user["resources"]) for user in users if user["state"] == "STARTING"]
    if (work["actor_id"], needs) in starting:
        return "waits for a worker, which is starting."
    short = list(needs) if group else min((lacking(needs, n["resources_available"]) for n in nodes), key=len)
    if not short:
        return "waits for a worker: there is room, so it should soon start."
    held_by = _held_by(short, users, () if group else rows["placement_group"].values())
    return f"needs {_amounts(needs)}, and waits for {listed(short)}{held_by}."


def _held_by(short: list[str], workers: Iterable[Row], groups: Iterable[Row]) -> str:
    holders = [
        f"{_occupant(worker)} ({_amounts(held)})"
        for worker in workers
        if (held := {name: amount for name, amount in worker["resources"].items() if name in short})
    ]
    for group in groups:
        reserved = [name for b in group["bundles"] if b["node_id"] for name in b["unit_resources"]]
        if group["state"] != "REMOVED" and any(name in short for name in reserved):
            holders.append(f"placement group {group['name'] or group['placement_group_id']}")
    return f", held by {listed(holders)}" if holders else ""


def demand_key(work: Row) -> str:
    """It is the same for tasks, actors and leases that need the same of a node."""
    return repr([work[field] for field in _DEMAND_FIELDS])


def allowed_nodes(work: Row, nodes: Iterable[Row]) -> list[Row]:
    return [node for node in nodes if _is_allowed(work, node)]


def explain_group(group: Row, rows: dict[str, dict[str, Row]]) -> str:
    title = f"Placement group {group['name'] or group['placement_group_id']} is {group['state']}"
    if group["state"] in ("CREATED", "REMOVED"):
        return f"{title}."
    bundles = listed(_amounts(b["unit_resources"]) for b in group["bundles"] if not b["node_id"])
    fault = "have no room just now for" if group["is_feasible"] else "even if idle could not hold"
    needed = list(dict.fromkeys(name for bundle in group["bundles"] for name in bundle["unit_resources"]))
    outside = [worker for worker in rows["worker"].values() if not worker["placement_group_id"]]
    others = [other for other in rows["placement_group"].values() if other is not group]
    held_by = _held_by(needed, outside, others) if group["is_feasible"] else ""
    waits = f" It waits for {listed(needed)}{held_by}." if held_by else ""
    return f"{title}: the nodes {fault} its {group['strategy']} bundles of {bundles}.{waits}"


def _occupant(worker: Row) -> str:
    if worker["actor_id"]:
        return f"actor {worker['class_name']} in pid {worker['pid']}"
    return (
        f"task {listed(worker['running'])} in pid {worker['pid']}"
        if worker["running"]
        else f"pid {worker['pid']}"
    )


def _selectors(work: Row) -> list[Selector]:
    return [tuple(LabelTest(**test) for test in tests) for tests in work["label_selectors"]]


def _conditions(work: Row) -> str:
    labels = " or ".join(f"{{{', '.join(map(str, selector))}}}" for selector in _selectors(work))
    node_id = work["required_node_id"]
    return (
        listed(filter(None, [node_id and f"the id {node_id}", labels and f"the labels {labels}"])) or "joined"
    )


def _is_allowed(work: Row, node: Row) -> bool:
    selectors = _selectors(work)
    has_labels = not selectors or any(matches(selector, node["labels"]) for selector in selectors)
    is_open = node["state"] == "ALIVE" and not node["is_draining"]
    return is_open and work["required_node_id"] in (None, node["node_id"]) and has_labels


def lacking(needs: Mapping[str, float], room: Mapping[str, float]) -> list[str]:
    return [name for name, amount in needs.items() if room.get(name, 0) < amount]


def _amounts(quantities: dict[str, float]) -> str:
    return " + ".join(f"{amount:.12g} {name}" for name, amount in quantities.items())
