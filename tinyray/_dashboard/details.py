"""What the page of one task, actor or worker shows."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from tinyray._dashboard import tables
from tinyray._observe.logs import Subject, kept_logs
from tinyray._observe.phrases import error_summary
from tinyray._observe.survey import Survey
from tinyray._observe.why import Explainer
from tinyray._wire.messages import Row

TOPICS = ("nodes", "jobs", "workers", "actors", "tasks", "events", "placement_groups", "logs")

_OUTPUT_BYTES = 32 << 10
_LATEST_LOGS = 3  # of an actor's incarnations, or a task's attempts
_MAX_CALLS = 20

Tail = Callable[[Survey, Row, int], Awaitable[str]]


class Unknown(LookupError): ...


async def describe(survey: Survey, kind: str, id_: str, tail: Tail) -> Row:
    """`kind` is singular."""
    explainer, tasks = Explainer(survey), tables.tasks(survey)
    calls = [task for task in tasks if task[f"{kind}_id"] == id_]
    logs = kept_logs(survey, Subject(kind, id_))[-_LATEST_LOGS:]
    if kind == "task":
        calls.sort(key=lambda attempt: -attempt["attempt_number"])
        rows = calls
    else:
        rows = [row for row in tables.TABLES[f"{kind}s"].rows(survey) if row[f"{kind}_id"] == id_]
        calls.sort(key=lambda call: call["state"] == "FINISHED")
    if rows:
        row, why = rows[0], explainer.describe(kind, id_)
    elif kind == "worker" and (event := explainer.rows["past_worker"].get(id_)):
        row = {"worker_id": id_, "pid": event["pid"], "node_id": event["node_id"], "state": "GONE"}
        why = explainer.describe("past_worker", id_)
    else:
        raise Unknown(f"No {kind} has the id {id_}. It may have ended too long ago to be remembered.")
    return {
        "row": tables.brief(row),
        "why": why if kind == "task" else _in_brief(why),
        "errors": _errors(kind, row, calls, why),
        "calls": list(map(tables.brief, calls[:_MAX_CALLS])),
        "output": "".join([await tail(survey, log, _OUTPUT_BYTES) for log in logs]),
        "events": [event for event in tables.events(survey) if event["id"] == id_][:_MAX_CALLS],
    }


def _errors(kind: str, row: Row, calls: list[Row], why: str) -> list[Row]:
    found: list[tuple[str, str | None]] = []
    if kind == "task":
        for call in calls[:_MAX_CALLS]:
            title = f"Error of attempt {call['attempt_number']}" if len(calls) > 1 else "Error"
            found.append((title, call["error"] and (call["error_message"] or call["error"])))
    else:
        for field, title in (
            ("death_cause", "Cause of death"),
            ("restart_cause", "Cause of the last restart"),
        ):
            found.append((title, row.get(field) and row[field]["message"]))
        if row["state"] == "GONE" and "\n" in why:
            found.append(("Cause of death", why))
        if failed := next((call for call in calls if call["error_type"] == "TASK_EXECUTION_EXCEPTION"), None):
            found.append(("The latest error of a call", failed["error_message"]))
    return [{"title": title, "text": text} for title, text in found if text]


def _in_brief(why: str) -> str:
    """A death's traceback has a section of its own."""
    first, _, rest = why.partition("\n")
    return f"{first.strip()} {error_summary(rest)}" if "Traceback" in rest else first.rstrip(": ")
