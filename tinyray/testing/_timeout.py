"""What a test's report says when pytest-timeout ends it: the pending calls, and the workers' stacks."""

from __future__ import annotations

from collections import Counter

from tinyray._core_worker import current
from tinyray._observe import views, why
from tinyray._observe.phrases import stack_title
from tinyray._observe.survey import Survey, survey
from tinyray.exceptions import RayError

_TOPICS = (*(topic for topic in why.TOPICS if topic != "objects"), "stacks", "breakpoints")
_ANSWER_SECONDS = 2
_TASKS_OF_EACH_PROCESS = 200
_MOST_CALLS = 30
_MOST_WORKERS = 20


def describe_hang() -> list[tuple[str, str]]:
    """Sections for the report. Call it before the test unwinds, which may cancel what hangs."""
    if (core := current.find()) is None:
        return []
    try:
        found = survey(core.directory.gcs_address, _TOPICS, _ANSWER_SECONDS, _TASKS_OF_EACH_PROCESS)
    except (OSError, ValueError, RayError) as error:
        return [("tinyray pending calls", f"They are not known: {error}")]
    return [("tinyray pending calls", _calls(found)), ("tinyray workers' stacks", _stacks(found))]


def _calls(found: Survey) -> str:
    explainer = why.Explainer(found)
    pending = [task for task in views.tasks(found) if task["state"] not in ("FINISHED", "FAILED")]
    pending.sort(key=lambda task: task["state"] != "RUNNING")
    sentences = Counter(explainer.describe("task", task["task_id"]) for task in pending)
    sentences.update(
        explainer.describe("actor", actor["actor_id"])
        for actor in found.gcs["actors"]
        if actor["state"] not in ("ALIVE", "DEAD")
    )
    lines = [text + f" ({count} like this)" * (count > 1) for text, count in sentences.items()]
    states = views.task_states(found)
    total = states.total() - states["FINISHED"] - states["FAILED"]
    if len(lines) > _MOST_CALLS or total > len(pending):
        lines[_MOST_CALLS:] = [f"... {total:,} calls are pending in all"]
    return "\n".join(lines + [f"This is partial, without {who}" for who in found.unanswered]) or "None."


def _stacks(found: Survey) -> str:
    """The stacks of the workers that run something, or that did not answer."""
    busy = [
        row
        for row in views.stacks(found)
        if row["state"] != "DRIVER" and (row["running"] or not row["answered"])
    ]
    parts = [f"{stack_title(row)}\n{row['stacks']}" for row in busy[:_MOST_WORKERS]]
    if len(busy) > _MOST_WORKERS:
        parts.append(f"... and {len(busy) - _MOST_WORKERS} more")
    return "\n".join(parts) or "No worker runs anything."
