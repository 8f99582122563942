"""A client's tasks, pending and past, as rows. It is imported when somebody first asks."""

from __future__ import annotations

import io
import itertools
import pickle
from collections import Counter
from typing import TYPE_CHECKING, Any

from tinyray._core_worker.history import Subject
from tinyray._core_worker.tasks import Task
from tinyray._model.describing import describe_demand
from tinyray._model.members import Peer
from tinyray._model.payloads import Failure
from tinyray._model.resources import Demand
from tinyray._model.specs import CallSpec
from tinyray._wire.messages import Row

if TYPE_CHECKING:
    from tinyray._core_worker.client import Client

_HEAD_CALLS = 8
_RAISED = "TASK_EXECUTION_EXCEPTION"
_ERROR_TYPES = {
    "ActorDiedError": "ACTOR_DIED",
    "ActorUnavailableError": "ACTOR_UNAVAILABLE",
    "ActorUnschedulableError": "ACTOR_UNSCHEDULABLE_ERROR",
    "NodeDiedError": "NODE_DIED",
    "ObjectLostError": "OBJECT_LOST",
    "OwnerDiedError": "OWNER_DIED",
    "RuntimeEnvSetupError": "RUNTIME_ENV_SETUP_FAILED",
    "TaskCancelledError": "TASK_CANCELLED",
    "TaskUnschedulableError": "TASK_UNSCHEDULABLE_ERROR",
    "WorkerCrashedError": "WORKER_DIED",
    "_restore_task_error": _RAISED,
}


def report_tasks(client: Client, limit: int, prefix: str) -> Row:
    """Rows for about `limit` pending tasks and as many past ones, and counts of those that are left out."""
    with client.guard:
        client.network.catch_up()
        pending = list(client.tasks.pending.values())
    if prefix:
        pending = [task for task in pending if task.id.hex().startswith(prefix)]
    with client.guard:
        links = dict.fromkeys(task.link for task in pending if task.link and not prefix)
        # The calls at the head of each connection are those that run, so they must not be left out.
        heads = (task for link in links for task in itertools.islice(link.in_flight.values(), _HEAD_CALLS))
        chosen = dict.fromkeys(itertools.chain(heads, pending[:limit]))
        rows = [_pending_row(client, task) for task in chosen if task.returns]
    rest = Counter(
        (task.plan, _state(task)) for task in pending[limit:] if task.returns and task not in chosen
    )
    omitted: Counter[tuple[str, ...]] = Counter()
    for (plan, state), count in rest.items():
        omitted[plan.spec.name, _type(plan.spec), state] += count
    past, forgone = past_tasks(client, limit, prefix)
    return {"rows": rows + past, "omitted": tuple((omitted + forgone).items())}


def past_tasks(client: Client, limit: int, prefix: str = "") -> tuple[list[Row], Counter[tuple[str, ...]]]:
    """The newest first, with a row for each attempt."""
    with client.guard:
        history = client.tasks.history
        runs = {run[:2]: run for run in reversed(history.runs())}
        failures = {failure[:2]: failure for failure in reversed(history.failures)}
    never_answered = [key for key in failures if key not in runs]
    rows: list[Row] = []
    omitted: Counter[tuple[str, ...]] = Counter()
    for key in itertools.chain(never_answered[: limit // 2], runs, never_answered[limit // 2 :]):
        if prefix and not key[0].hex().startswith(prefix):
            continue
        run, failure = runs.get(key), failures.get(key)
        spec, subject = (run or failures[key])[2:4]
        state = "FAILED" if failure or (run and run[7] is Failure) else "FINISHED"
        if len(rows) >= limit:
            omitted[spec.name, _type(spec), state] += 1
            continue
        row = task_row(client.peer, client.job.origin, *key, spec, subject, state, run[4] if run else None)
        if state == "FAILED":
            row["error_type"], row["error_message"] = _skim(failure[5] if failure else b"")
        if failure:
            row["end_time_ms"] = 1000 * failure[4]
        if run and run[5]:
            row["start_time_ms"], row["end_time_ms"] = 1000 * run[5], 1000 * (run[5] + run[6])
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
        "missing_arguments": (),
        **describe_demand(Demand() if isinstance(subject, bytes) else subject),
    }


def _pending_row(client: Client, task: Task) -> Row:
    worker = task.link.worker if task.link else None
    identity = (task.id, task.attempt, task.plan.spec, task.lane.subject)
    row = task_row(client.peer, client.job.origin, *identity, _state(task), worker)
    row["missing_arguments"] = [(key, ref.hex()) for key, ref in task.dependencies if ref._payload is None]
    return row


def _state(task: Task) -> str:
    if task.link:
        return "SUBMITTED_TO_WORKER"
    return "PENDING_ARGS_AVAIL" if task.missing else "PENDING_NODE_ASSIGNMENT"


def _type(spec: CallSpec) -> str:
    return "ACTOR_TASK" if isinstance(spec.target, str) else "NORMAL_TASK"


class _Skimmed:
    def __init__(self, *args: Any) -> None:
        self.args = args

    def __setstate__(self, state: object) -> None: ...


class _Skimmer(pickle.Unpickler):
    """Reads an error's class and text without importing or running any of the user's code."""

    def find_class(self, module: str, name: str) -> Any:
        return type(name, (_Skimmed,), {})  # a class, since pickle may call its __new__


def _skim(data: bytes) -> tuple[str, str | None]:
    try:
        error = _Skimmer(io.BytesIO(data)).load()
        name = type(error).__name__
        message = str(error.args[name == "_restore_task_error"])
    except Exception:
        return _RAISED, None
    if "TaskCancelledError" in message.rstrip().rpartition("\n")[2]:  # it was interrupted as it ran
        return "TASK_CANCELLED", message
    return _ERROR_TYPES.get(name, "SYSTEM_ERROR"), message
