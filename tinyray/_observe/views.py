"""Joins the reports of a survey into the rows that users see."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tinyray._model.death import MEMORY_CAUSES
from tinyray._observe.survey import Survey
from tinyray._wire.messages import Row

_NOT_KNOWN = dict.fromkeys(("in_flight_tasks", "in_flight_by_name", "owned_actors", "shared_objects"))
# Who asked a worker to exit, for each cause of an exit.
_ASKED_BY = {
    "killed": "a call of kill()",
    "out_of_scope": "its owner, on dropping the last handle",
    "exited": "the worker itself",
    "constructor_failed": "the GCS, because the constructor raised",
    "owner_died": "the cluster, because its owner died",
    "job_ended": "the end of its job",
    "node_died": "its node, which is stopping",
    "cancelled": "a call of cancel(force=True)",
    "idle": "its raylet, because it was idle",
    "group_removed": "the removal of its placement group",
    **dict.fromkeys(MEMORY_CAUSES, "its node's memory monitor"),
}


def nodes(survey: Survey) -> list[Row]:
    return [row | survey.raylets.get(row["node_id"], {}).get("node", {}) for row in survey.gcs["nodes"]]


def workers(survey: Survey) -> list[Row]:
    actors = {actor["actor_id"]: actor for actor in survey.gcs.get("actors", ())}
    rows = []
    for row in from_raylets(survey, "workers"):
        report = survey.clients.get(row["worker_id"], {})
        actor = actors.get(row["actor_id"], {})
        row = row | report.get("workers", _NOT_KNOWN)
        row["class_name"] = actor.get("class_name")
        row["running"] = [call["name"] for call in report.get("running", ())]
        if report.get("is_constructing"):
            row["running"].append(f"{row['class_name']}.__init__")
        if order := row["exit"]:
            asker = _ASKED_BY.get(order["cause"], "its raylet")
            pid = order["cause"] == "killed" and actor.get("killed_by_pid")
            row["exit"] = order | {"asked_by": f"{asker} in pid {pid}" if pid else asker}
        rows.append(row)
    return rows


def tasks(survey: Survey) -> list[Row]:
    """The pending ones, then the latest to end."""
    rows, _ = _join_tasks(survey)
    return sorted(rows, key=lambda row: (row["end_time_ms"] is not None, -(row["end_time_ms"] or 0)))


def _join_tasks(survey: Survey) -> tuple[list[Row], Counter[tuple[str, str, str]]]:
    """An owner knows where it sent a task. Only the worker, or its raylet, knows that it has started."""
    omitted = _omitted_tasks(survey)
    rows = {
        (row["task_id"], row["attempt_number"]): dict(row)
        for part in _task_reports(survey)
        for row in part["rows"]
    }
    for report in survey.clients.values():
        for call in report.get("running", ()):
            key = call["task_id"], call["attempt_number"]
            as_sent = call["name"], call["type"], "SUBMITTED_TO_WORKER"
            if key not in rows and call["owner_id"] not in survey.clients:
                rows[key] = call
            elif key not in rows and omitted[as_sent]:
                rows[key] = call
                omitted[as_sent] -= 1
            elif key in rows and rows[key]["state"] == "SUBMITTED_TO_WORKER":
                rows[key] |= {"state": "RUNNING", "start_time_ms": call["start_time_ms"]}
    busy = {row["worker_id"] for row in from_raylets(survey, "workers") if row["is_running_task"]}
    busy_and_silent = busy.intersection(survey.silent)
    for row in rows.values():
        if row["state"] == "SUBMITTED_TO_WORKER" and row["worker_id"] in busy_and_silent:
            busy_and_silent.remove(row["worker_id"])  # of the tasks sent to it, only the first can be running
            row["state"] = "RUNNING"
    return list(rows.values()), omitted


def _omitted_tasks(survey: Survey) -> Counter[tuple[str, str, str]]:
    return sum((Counter(dict(part["omitted"])) for part in _task_reports(survey)), Counter())


def task_counts(survey: Survey) -> Counter[tuple[str, str, str]]:
    """By name, type and state, also of those that have no row."""
    rows, omitted = _join_tasks(survey)
    return Counter((row["name"], row["type"], row["state"]) for row in rows) + omitted


def task_totals(survey: Survey) -> Counter[tuple[str, str]]:
    """How many attempts have ended, remembered or not: by the function's full name, and by outcome."""
    archive = survey.gcs["tasks"]
    living = [survey.clients[id_]["tasks"] for id_ in survey.clients.keys() - archive["counted"]]
    totals: Counter[tuple[str, str]] = Counter()
    for report in (archive, *living):
        for function, outcome, count in report["totals"]:
            totals[function, outcome.upper()] += count
    return totals


def task_states(survey: Survey) -> Counter[str]:
    states: Counter[str] = Counter()
    for (_, _, state), count in task_counts(survey).items():
        states[state] += count
    return states


def objects(survey: Survey) -> list[Row]:
    """A row for each object, the largest first, with all that keeps it alive."""
    rows: dict[str, Row] = {}
    ips = {node["node_id"]: node["node_ip"] for node in survey.gcs["nodes"]}

    def row_for(source: Row) -> Row:
        if (row := rows.get(source["object_id"])) is None:
            owner = survey.peers.get(source["owner_id"])
            row = rows[source["object_id"]] = {
                "object_id": source["object_id"],
                "object_size": 0,
                "task_status": "NIL",
                "type": owner and ("DRIVER" if owner.is_driver else "WORKER"),
                "pid": source["owner_pid"] or None,
                "ip": owner and ips.get(owner.node.id),
                "stored_on": [],
                "held_by": [],
            }
        row["object_size"] = max(row["object_size"], source["object_size"])
        return row

    for peer_id, report in survey.clients.items():
        for ref in report["objects"]["rows"]:
            row, pid = row_for(ref), survey.peers[peer_id].pid
            if peer_id == ref["owner_id"] or row["task_status"] == "NIL":
                row["task_status"] = ref["task_status"]
            own = "ACTOR_HANDLE" if ref["is_handle"] else "LOCAL_REFERENCE"
            for kind, what in ref["reasons"] or [(own, "")]:
                if kind != "BORROWED":
                    row["held_by"].append({"pid": pid, "reference_type": kind, "by": what})
                elif what not in survey.clients:  # one that has answered gives its own reasons
                    borrower = survey.peers.get(what)
                    row["held_by"].append(
                        {"pid": borrower and borrower.pid, "reference_type": kind, "by": ""}
                    )
    for node_id, report in survey.raylets.items():
        for block in report["objects"]:
            row = row_for(block)
            row["stored_on"].append(node_id)
            for reader in filter(None, map(survey.peers.get, block["readers"])):
                row["held_by"].append({"pid": reader.pid, "reference_type": "PINNED_IN_MEMORY", "by": ""})
    for row in rows.values():
        row["reference_type"] = row["held_by"][0]["reference_type"] if row["held_by"] else "UNKNOWN_STATUS"
    return sorted(rows.values(), key=lambda row: -row["object_size"])


def events(survey: Survey) -> list[Row]:
    """The newest first."""
    found = [event | {"node_id": None} for event in survey.gcs["events"]]
    for node_id, report in survey.raylets.items():
        found += [event | {"node_id": node_id} for event in report["events"]]
    return sorted(found, key=lambda event: -event["time_ms"])


def stacks(survey: Survey) -> list[Row]:
    drivers = [{"worker_id": peer.id, "pid": peer.pid, "state": "DRIVER"} for peer in survey.gcs["drivers"]]
    return [
        {
            **{
                key: row.get(key) for key in ("worker_id", "pid", "state", "node_id", "class_name", "running")
            },
            "answered": row["worker_id"] in survey.clients,
            "stacks": survey.clients.get(row["worker_id"], {}).get("stacks")
            or survey.forced_stacks.get(row["worker_id"], ""),
        }
        for row in (*drivers, *workers(survey))
    ]


def breakpoints(survey: Survey) -> list[Row]:
    return [
        stop | {"worker_id": worker_id, "pid": survey.peers[worker_id].pid}
        for worker_id, report in survey.clients.items()
        for stop in report.get("breakpoints", ())
    ]


def dump(survey: Survey) -> dict[str, Any]:
    """The GCS's tables and each raylet's pool."""
    all_workers = workers(survey)
    return {
        **survey.gcs["internals"],
        "nodes": nodes(survey),
        **{kind: survey.gcs[kind] for kind in ("jobs", "actors", "placement_groups")},
        "pools": [
            {
                "node_id": node_id,
                "workers": [row for row in all_workers if row["node_id"] == node_id],
                **report["internals"],
            }
            for node_id, report in survey.raylets.items()
        ],
        "events": events(survey),
        "unanswered": survey.unanswered,
    }


DUMP_TOPICS = ("nodes", "jobs", "actors", "placement_groups", "workers", "events", "internals")


class Kind(NamedTuple):
    topics: tuple[str, ...]
    rows: Callable[[Survey], list[Row]]
    omitted: Callable[[Survey], int] = lambda _: 0


KINDS = {
    "nodes": Kind(("nodes",), nodes),
    "jobs": Kind(("jobs",), lambda survey: survey.gcs["jobs"]),
    "workers": Kind(("workers", "actors"), workers),
    "actors": Kind(("actors",), lambda survey: survey.gcs["actors"]),
    "tasks": Kind(("tasks",), tasks, lambda survey: _omitted_tasks(survey).total()),
    "objects": Kind(
        ("objects",), objects, lambda survey: sum(c["objects"]["omitted"] for c in survey.clients.values())
    ),
    "placement_groups": Kind(("placement_groups",), lambda survey: survey.gcs["placement_groups"]),
    "events": Kind(("events",), events),
}


def _task_reports(survey: Survey) -> list[Row]:
    return [survey.gcs["tasks"], *(report["tasks"] for report in survey.clients.values())]


def from_raylets(survey: Survey, topic: str) -> Iterator[Row]:
    return (row for report in survey.raylets.values() for row in report[topic])
