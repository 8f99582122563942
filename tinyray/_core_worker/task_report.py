"""The tasks that this process submitted, pending and past, as rows."""

from __future__ import annotations

import itertools
from collections import Counter

from tinyray._boundary import commit
from tinyray._core_worker.identity import Identity
from tinyray._core_worker.task import QUEUED, Subject, Task
from tinyray._core_worker.task_manager import TaskManager
from tinyray._model.describing import describe_demand
from tinyray._model.members import Peer
from tinyray._model.payloads import Failure
from tinyray._model.resources import Demand
from tinyray._model.specs import CallSpec
from tinyray._objects.error_types import type_and_text
from tinyray._wire.messages import Row

_HEAD_CALLS = 8
_MORE_FAILURES = 100  # past the limit, so that a flood of successes hides no error


def report_tasks(me: Identity, manager: TaskManager, limit: int, prefix: str) -> Row:
    """Rows for about `limit` pending tasks and as many past ones, and counts of those that are left out."""
    with commit:
        pending = list(manager.pending.values())
    if prefix:
        pending = [task for task in pending if task.id.hex().startswith(prefix)]
    with commit:
        links = dict.fromkeys(task.link for task in pending if task.link and not prefix)
        # The calls at the head of each connection are those that run, so they must not be left out.
        heads = (task for link in links for task in itertools.islice(link.in_flight.values(), _HEAD_CALLS))
        chosen = dict.fromkeys(itertools.chain(heads, pending[:limit]))
        rows = [_pending_row(me, task) for task in chosen if task.is_pending]
    rest = Counter(
        (task.plan, _shown_state(task)) for task in pending[limit:] if task.is_pending and task not in chosen
    )
    omitted: Counter[tuple[str, ...]] = Counter()
    for (plan, state), count in rest.items():
        omitted[plan.spec.name, _type(plan.spec), state] += count
    past, omitted_past = past_tasks(me, manager, limit, prefix)
    omitted += omitted_past
    return {"rows": rows + past, "omitted": tuple(omitted.items()), "totals": totals(manager)}


def past_tasks(
    me: Identity, manager: TaskManager, limit: int, prefix: str = ""
) -> tuple[list[Row], Counter[tuple[str, ...]]]:
    """The newest first, with a row for each attempt."""
    with commit:
        history = manager.history
        runs = {run[:2]: run for run in reversed(history.runs())}
        failures = {failure[:2]: failure for failure in reversed(history.failures)}
        failed_on = dict(history.failed_on)
    never_answered = [key for key in failures if key not in runs]
    rows: list[Row] = []
    omitted: Counter[tuple[str, ...]] = Counter()
    for key in itertools.chain(never_answered[: limit // 2], runs, never_answered[limit // 2 :]):
        if prefix and not key[0].hex().startswith(prefix):
            continue
        run, failure = runs.get(key), failures.get(key)
        spec, subject = (run or failures[key])[2:4]
        worker, start, seconds, result_type = run[4:] if run else (failed_on.get(key), 0, 0, None)
        state = "FAILED" if failure or result_type is Failure else "FINISHED"
        if len(rows) >= limit + (_MORE_FAILURES if failure else 0):
            omitted[spec.name, _type(spec), state] += 1
            continue
        row = task_row(me.peer, me.job.origin, *key, spec, subject, state, worker)
        if state == "FAILED":
            row["error_type"], row["error_message"] = type_and_text(failure.error if failure else b"")
        if failure:
            row["end_time_ms"] = 1000 * failure.time
            row["is_retried"] = failure.outcome == "retried"
            if failure.outcome == "cancelled":
                row["error_type"] = "TASK_CANCELLED"
        if start:
            row["start_time_ms"], row["end_time_ms"] = 1000 * start, 1000 * (start + seconds)
        rows.append(row)
    return rows, omitted


def task_row(
    owner: Peer,
    job_id: str,
    task_id: bytes,
    attempt: int,
    spec: CallSpec,
    subject: Subject,
    state: str,
    worker: Peer | None,
) -> Row:
    return {
        "task_id": task_id.hex(),
        "attempt_number": attempt,
        "name": spec.name,
        "func_or_class_name": spec.name,
        "type": _type(spec),
        "state": state,
        "job_id": job_id,
        "actor_id": subject.hex() if isinstance(subject, bytes) else None,
        "node_id": worker and worker.node.id,
        "worker_id": worker and worker.id,
        "worker_pid": worker and worker.pid,
        "owner_id": owner.id,
        "owner_pid": owner.pid,
        "start_time_ms": None,
        "end_time_ms": None,
        "error_type": None,
        "error_message": None,
        "is_retried": False,
        "missing_arguments": (),
        **describe_demand(Demand() if isinstance(subject, bytes) else subject),
    }


def totals(manager: TaskManager) -> list[tuple[str, str, int]]:
    with commit:
        finished = [(name, "finished", count) for name, count in manager.history.finished.items()]
        return finished + [(*key, count) for key, count in manager.history.unfinished.items()]


def _pending_row(me: Identity, task: Task) -> Row:
    state = _shown_state(task)
    worker = task.link.worker if task.link and state != QUEUED else None
    identity = (task.id, task.attempt, task.plan.spec, task.submitter.subject)
    row = task_row(me.peer, me.job.origin, *identity, state, worker)
    row["missing_arguments"] = [(key, ref.hex()) for key, ref in task.dependencies if ref._payload is None]
    return row


def _shown_state(task: Task) -> str:
    """One that was sent behind another may yet go to any worker."""
    return (QUEUED if task.lease and not task.lease.is_first(task) else task.state).value


def _type(spec: CallSpec) -> str:
    return "ACTOR_TASK" if isinstance(spec.target, str) else "NORMAL_TASK"
