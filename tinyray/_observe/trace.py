"""Tasks and the ends of workers as a Chrome trace."""

from __future__ import annotations

import heapq
from collections import defaultdict

from tinyray._observe import views
from tinyray._observe.survey import Survey
from tinyray._wire.messages import Row

TOPICS = ("tasks", "events", "actors")

_DETAILS = ("task_id", "attempt_number", "state", "actor_id", "job_id", "node_id", "error_type")
_NOT_KILLS = ("crashed,", "exited,", "idle,")  # how the message of such an exit starts


class _Tracks:
    """A trace's slices must nest, so calls that overlap in one process get a track each.

    They count from 1. Perfetto files track 0 under the pid, which in a container can be another's number.
    """

    def __init__(self) -> None:
        self._busy: list[tuple[int, int]] = []
        self._free: list[int] = []

    def take(self, start: int, end: int) -> int:
        while self._busy and self._busy[0][0] <= start:
            heapq.heappush(self._free, heapq.heappop(self._busy)[1])
        track = heapq.heappop(self._free) if self._free else len(self._busy) + 1
        heapq.heappush(self._busy, (end, track))
        return track


def trace_events(survey: Survey) -> list[Row]:
    """A task that no worker answered is drawn without length, in the process that submitted it."""
    pids: dict[str, int] = {}
    names: dict[int, str] = {}
    tracks: dict[int, _Tracks] = defaultdict(_Tracks)
    classes = {actor["actor_id"]: actor["class_name"] for actor in survey.gcs["actors"]}

    def process(peer_id: str, pid: int | None, title: str) -> int:
        if peer_id not in pids:
            number = pid or 1
            while number in names:  # two hosts can have one pid
                number += 1 << 22
            pids[peer_id], names[number] = number, title if number == pid else f"{title} (pid {pid})"
        return pids[peer_id]

    events = []
    timed = [task for task in views.tasks(survey) if task["start_time_ms"] or task["end_time_ms"]]
    for task in sorted(timed, key=lambda task: task["start_time_ms"] or task["end_time_ms"]):
        start = round(1000 * (task["start_time_ms"] or task["end_time_ms"]))
        end = max(start, round(1000 * (task["end_time_ms"] or 1000 * survey.taken_at)))
        if task["worker_id"] and task["start_time_ms"]:
            pid = process(task["worker_id"], task["worker_pid"], classes.get(task["actor_id"], "worker"))
        else:
            pid = process(task["owner_id"], task["owner_pid"], "caller")
        place = {"pid": pid, "tid": tracks[pid].take(start, end), "ts": start, "dur": end - start}
        details = {key: task[key] for key in _DETAILS if task[key] is not None}
        events.append({"name": task["name"], "cat": "task", "ph": "X", **place, "args": details})
    for event in reversed(views.events(survey)):
        if mark := _mark(event):
            place = {"pid": process(event["id"], event["pid"], "worker"), "tid": 0}
            when = {"ph": "i", "s": "p", "ts": round(1000 * event["time_ms"])}
            events.append({"name": mark, "cat": "kill", **place, **when, "args": {"why": event["message"]}})
    for pid, name in names.items():
        events.append(
            {"name": "process_name", "ph": "M", "pid": pid, "tid": 0, "ts": 0, "args": {"name": name}}
        )
    return events


def _mark(event: Row) -> str | None:
    if event["kind"] != "worker":
        return None
    if event["escalated"]:
        return "escalation to SIGKILL"
    if event["message"].startswith(_NOT_KILLS):
        return None
    return {"EXITING": "kill", "GONE": "exit"}.get(event["state"])
