"""What the first page shows."""

from __future__ import annotations

import time
from collections import Counter

from tinyray._dashboard import tables
from tinyray._observe import views
from tinyray._observe.shortage import demand_key
from tinyray._observe.survey import Survey
from tinyray._observe.why import Explainer
from tinyray._wire.messages import Row

TOPICS = ("nodes", "jobs", "workers", "actors", "tasks", "events", "placement_groups")
MAX_BARS = 1000

_MAX_ROWS = 200
_MAX_EVENTS = 50
_MAX_NAMED = 20
_BAR_FIELDS = ("task_id", "name", "state", "worker_id", "worker_pid", "start_time_ms", "end_time_ms")
_WAITING_ACTORS = ("DEPENDENCIES_UNREADY", "PENDING_CREATION", "RESTARTING")


class Overview:
    def __init__(self) -> None:
        self._first_seen: dict[tuple[str, int], float] = {}  # of calls whose workers do not answer

    def __call__(self, survey: Survey) -> Row:
        rows = {kind: views.KINDS[kind].rows(survey) for kind in ("nodes", "jobs", "placement_groups")}
        rows |= {"workers": tables.workers(survey), "actors": tables.actors(survey)}
        for node in rows["nodes"]:
            used = [row["memory_bytes"] for row in survey.raylets.get(node["node_id"], {}).get("workers", ())]
            node["workers_memory_bytes"] = sum(filter(None, used)) or None
        tasks = tables.tasks(survey)
        pending: Counter[tuple[str, str]] = Counter()
        states: Counter[str] = Counter()
        for (name, _, state), count in views.task_counts(survey).items():
            if state not in ("FINISHED", "FAILED"):
                pending[name, state] += count
                states[state] += count
        by_name: dict[str, Counter[str]] = {}
        for (name, state), count in views.task_totals(survey).items():
            states[state] += count
            by_name.setdefault(name, Counter())[state] += count
        busiest = sorted(by_name.items(), key=lambda entry: -entry[1].total())
        return {
            **{kind: some[:_MAX_ROWS] for kind, some in rows.items()},
            "totals": {kind: len(some) for kind, some in rows.items()} | {"functions": len(busiest)},
            "states": {
                "tasks": states,
                **{
                    kind: Counter(row["state"] for row in rows[kind])
                    for kind in ("nodes", "workers", "actors")
                },
            },
            "functions": [{"name": name, "states": counts} for name, counts in busiest[:_MAX_NAMED]],
            "failures": [tables.brief(task) for task in tasks if task["state"] == "FAILED"][:_MAX_NAMED],
            "waiting": _waiting(survey, tasks, pending),
            "timeline": self._bars(survey, tasks),
            "events": tables.events(survey)[:_MAX_EVENTS],
            "time_ms": 1000 * time.time(),
        }

    def _bars(self, survey: Survey, tasks: list[Row]) -> list[Row]:
        """A worker that holds its GIL cannot say when its call began, so that bar starts when first seen."""
        bars, earlier = [], self._first_seen
        stuck: set[str] = set()
        classes = {actor["actor_id"]: actor["class_name"] for actor in survey.gcs["actors"]}
        self._first_seen = {}
        for task in tasks:
            bar = {field: task[field] for field in _BAR_FIELDS}
            key = task["task_id"], task["attempt_number"]
            if task["state"] == "RUNNING" and task["start_time_ms"]:
                self._first_seen[key] = task["start_time_ms"]
            elif not task["end_time_ms"] and task["worker_id"] in survey.silent.keys() - stuck:
                stuck.add(task["worker_id"])
                start = self._first_seen[key] = earlier.get(key, 1000 * survey.taken_at)
                bar |= {"state": "RUNNING", "start_time_ms": start, "is_silent": True}
            if bar["start_time_ms"]:
                bars.append(bar | {"class_name": classes.get(task["actor_id"])})
        return bars[:MAX_BARS]


def _waiting(survey: Survey, tasks: list[Row], pending: Counter[tuple[str, str]]) -> list[Row]:
    """A row for each name, state and demand of the work that waits. The first of each is explained."""
    alike: dict[tuple[str, ...], list[Row]] = {}
    for task in tasks:
        if task["state"].startswith("PENDING"):
            alike.setdefault(("task", task["name"], task["state"], demand_key(task)), []).append(task)
    for actor in survey.gcs["actors"]:
        if actor["state"] in _WAITING_ACTORS and not actor["worker_id"]:
            key = "actor", actor["class_name"], actor["state"], demand_key(actor)
            alike.setdefault(key, []).append(actor)
    for group in survey.gcs["placement_groups"]:
        if group["state"] in ("PENDING", "RESCHEDULING"):
            name = group["name"] or "a placement group"
            key = "placement_group", name, group["state"], repr(group["bundles"])
            alike.setdefault(key, []).append(group)
    if not alike:
        return []
    explainer, variants = Explainer(survey), Counter(key[:3] for key in alike)
    return [
        {
            "kind": kind,
            "id": some[0][f"{kind}_id"],
            "name": name,
            "count": pending[name, state]
            if kind == "task" and variants[kind, name, state] == 1
            else len(some),
            "why": explainer.describe(kind, some[0][f"{kind}_id"]),
        }
        for (kind, name, state, _), some in list(alike.items())[:_MAX_NAMED]
    ]
