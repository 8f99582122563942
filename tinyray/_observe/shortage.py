"""Says which resource some work waits for, and who holds it."""

from __future__ import annotations

from tinyray._model.labels import LabelTest, Selector, matches
from tinyray._observe.phrases import listed
from tinyray._wire.messages import Row


def shortage(work: Row, rows: dict[str, dict[str, Row]]) -> str:
    """The rest of a sentence about a task or an actor. `rows` are by kind and id."""
    needs = work["required_resources"]
    group = rows["placement_group"].get(work["placement_group_id"])
    if group and group["state"] != "CREATED":
        return f"waits for its placement group. {explain_group(group)}"
    nodes = [node for node in rows["node"].values() if _is_allowed(work, node)]
    if not nodes:
        return f"waits for a node: none that takes work has {_conditions(work)}."
    rooms = [node["resources_total"] for node in nodes]
    if group:
        rooms = [bundle["unit_resources"] for bundle in group["bundles"]]
    if all(_lacking(needs, room) for room in rooms):
        lacking = min((_lacking(needs, room) for room in rooms), key=len)
        place = "bundle of its group" if group else "node that it may use"
        return f"needs {_amounts(needs)}, and no {place} has that much {listed(lacking)}."
    nodes = [node for node in nodes if not _lacking(needs, node["resources_total"])]
    users = [
        worker
        for worker in rows["worker"].values()
        if worker["placement_group_id"] == work["placement_group_id"]
        and any(worker["node_id"] == node["node_id"] for node in nodes)
    ]
    starting = [(user["actor_id"], user["resources"]) for user in users if user["state"] == "STARTING"]
    if (work["actor_id"], needs) in starting:
        return "waits for a worker, which is starting."
    short = list(needs) if group else min((_lacking(needs, n["resources_available"]) for n in nodes), key=len)
    if not short:
        return "waits for a worker: there is room, so it should soon start."
    holders = [
        f"{_occupant(user)} ({_amounts(held)})"
        for user in users
        if (held := {name: amount for name, amount in user["resources"].items() if name in short})
    ]
    for other in () if group else rows["placement_group"].values():
        reserved = [name for b in other["bundles"] if b["node_id"] for name in b["unit_resources"]]
        if other["state"] != "REMOVED" and any(name in short for name in reserved):
            holders.append(f"placement group {other['name'] or other['placement_group_id']}")
    held_by = f", held by {listed(holders)}" if holders else ""
    return f"needs {_amounts(needs)}, and waits for {listed(short)}{held_by}."


def explain_group(group: Row) -> str:
    title = f"Placement group {group['name'] or group['placement_group_id']} is {group['state']}"
    if group["state"] in ("CREATED", "REMOVED"):
        return f"{title}."
    bundles = listed(_amounts(b["unit_resources"]) for b in group["bundles"] if not b["node_id"])
    fault = "have no room just now for" if group["is_feasible"] else "even if idle could not hold"
    return f"{title}: the nodes {fault} its {group['strategy']} bundles of {bundles}."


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


def _lacking(needs: dict[str, float], room: dict[str, float]) -> list[str]:
    return [name for name, amount in needs.items() if room.get(name, 0) < amount]


def _amounts(quantities: dict[str, float]) -> str:
    return " + ".join(f"{amount:.12g} {name}" for name, amount in quantities.items())
