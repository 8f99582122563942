"""The rows of the tables of tasks, actors and workers, and their search, sorting and paging."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tinyray._observe import views
from tinyray._observe.phrases import error_summary
from tinyray._observe.survey import Survey
from tinyray._wire.messages import Row

PAGE_ROWS = 50

_WORKER_ORDER = ("EXITING", "BLOCKED", "BUSY", "STARTING", "IDLE")


def tasks(survey: Survey) -> list[Row]:
    """The state API calls every attempt that gave no value FAILED. Here cancels and retries stand apart."""
    rows = views.tasks(survey)
    for task in rows:
        start, end = task["start_time_ms"], task["end_time_ms"]
        task["duration_ms"] = start and max(0, (end or 1000 * survey.taken_at) - start)
        task["error"] = task["error_type"] and (
            error_summary(task["error_message"] or "") or task["error_type"]
        )
        if task["error_type"] == "TASK_CANCELLED":
            task["state"], task["error"] = "CANCELLED", None
        elif task["is_retried"]:
            task["state"] = "RETRIED"
    return rows


def actors(survey: Survey) -> list[Row]:
    return [actor | {"error": _last_death(actor)} for actor in survey.gcs["actors"]]


def _last_death(actor: Row) -> str | None:
    death = actor["death_cause"] or actor["restart_cause"]
    return death and error_summary(death["message"])


def workers(survey: Survey) -> list[Row]:
    rows = [row | {"answered": row["worker_id"] not in survey.silent} for row in views.workers(survey)]
    return sorted(rows, key=lambda row: _WORKER_ORDER.index(row["state"]))


def events(survey: Survey) -> list[Row]:
    return [event | {"summary": error_summary(event["message"])} for event in views.events(survey)]


class Table(NamedTuple):
    topics: tuple[str, ...]
    rows: Callable[[Survey], list[Row]]
    searched: tuple[str, ...]


TABLES = {
    "tasks": Table(("tasks",), tasks, ("task_id", "name", "state", "worker_pid", "actor_id", "error")),
    "actors": Table(("actors",), actors, ("actor_id", "class_name", "name", "state", "pid", "error")),
    "workers": Table(("workers", "actors"), workers, ("worker_id", "pid", "state", "class_name", "running")),
}


def page(survey: Survey, kind: str, query: Mapping[str, str]) -> Row:
    """`query` may have `q`, `state`, `sort` (a field, with `-` before it to descend) and `page`."""
    table = TABLES[kind]
    rows = table.rows(survey)
    states = Counter(row["state"] for row in rows)
    if state := query.get("state"):
        rows = [row for row in rows if row["state"] == state]
    if words := query.get("q", "").casefold().split():
        rows = [row for row in rows if _has_words(row, table.searched, words)]
    if order := query.get("sort"):
        rows = _sorted(rows, order.removeprefix("-"), descending=order.startswith("-"))
    pages = max(1, -(-len(rows) // PAGE_ROWS))
    if not (wanted := query.get("page") or "1").isdecimal():
        raise ValueError(f"page must be a number, not {wanted!r}")
    number = min(max(1, int(wanted)), pages)
    return {
        "rows": list(map(brief, rows[(number - 1) * PAGE_ROWS : number * PAGE_ROWS])),
        "matching": len(rows),
        "omitted": views.KINDS[kind].omitted(survey),
        "page": number,
        "pages": pages,
        "states": states,
    }


def brief(row: Row) -> Row:
    """Without the tracebacks, which only a detail view shows."""
    return {key: row[key] for key in row if key not in ("error_message", "death_cause", "restart_cause")}


def _has_words(row: Row, fields: tuple[str, ...], words: list[str]) -> bool:
    text = " ".join(str(row[field]) for field in fields if row[field]).casefold()
    return all(word in text for word in words)


def _sorted(rows: list[Row], field: str, *, descending: bool) -> list[Row]:
    """Rows without a value come last either way."""
    if any(not isinstance(row.get(field, ()), str | int | float | None) for row in rows):
        raise ValueError(f"cannot sort by {field!r}")

    def key(row: Row) -> str | float:
        value: str | float = row[field]
        return value.casefold() if isinstance(value, str) else value

    blank = [row for row in rows if row[field] in (None, "")]
    return sorted((row for row in rows if row[field] not in (None, "")), key=key, reverse=descending) + blank
