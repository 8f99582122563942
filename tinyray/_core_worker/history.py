"""The calls that this process has seen end. `task_report.py` makes rows of them when somebody asks."""

from __future__ import annotations

import os
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from tinyray._core_worker.task import Subject, Task
from tinyray._model.members import Peer
from tinyray._model.payloads import Failure
from tinyray._model.recent import Recent
from tinyray._model.specs import CallSpec

_SIZE_VARIABLE = "TINYRAY_HISTORY"
_DEFAULT_SIZE = 10_000
_MAX_FAILURES = 1000
_MAX_ERROR_BYTES = 32 << 10

# The task's id, attempt, spec and subject, its worker, start and seconds, and the type of its results.
Run = tuple[bytes, int, CallSpec, Subject, Peer, float, float, type]
_RUN_FIELDS = 8

Outcome = Literal["failed", "cancelled", "retried"]  # of an attempt that gave no value


class FailedAttempt(NamedTuple):
    task_id: bytes
    attempt: int
    spec: CallSpec
    subject: Subject
    time: float
    error: bytes  # its pickle, or nothing if that is too large
    outcome: Outcome


class History:
    """It holds no ref, code or `Failure`, since that would keep them from being freed or reported."""

    def __init__(self) -> None:
        size = _history_size()
        # The runs' fields in one row, since a tuple for each would make the collector run far more often.
        self._run_fields: deque[Any] = deque(maxlen=size * _RUN_FIELDS)
        self.failures: deque[FailedAttempt] = deque(maxlen=min(size, _MAX_FAILURES))
        self.failed_on: Recent[tuple[bytes, int], Peer] = Recent(min(size, _MAX_FAILURES))  # by attempt
        self.add_run: Callable[[Run], None] | None = self._run_fields.extend if size else None
        # True totals, by the function's full name. They are never forgotten.
        self.finished: defaultdict[str, int] = defaultdict(int)
        self.unfinished: Counter[tuple[str, Outcome]] = Counter()

    def __bool__(self) -> bool:
        return bool(self._run_fields or self.failures or self.finished or self.unfinished)

    def runs(self) -> list[Run]:
        return list(zip(*[iter(self._run_fields)] * _RUN_FIELDS, strict=True))

    def add_failure(self, task: Task, failure: Failure, outcome: Outcome) -> None:
        spec, subject = task.plan.spec, task.submitter.subject
        self.unfinished[spec.full_name, outcome] += 1
        fields, last_run = self._run_fields, -_RUN_FIELDS
        if fields and (fields[last_run], fields[last_run + 1]) == (task.id, task.attempt):
            # Keep its worker too, since a run is forgotten sooner than a failure.
            self.failed_on[task.id, task.attempt] = fields[last_run + 4]
        error = failure.data if len(failure.data) <= _MAX_ERROR_BYTES else b""
        self.failures.append(FailedAttempt(task.id, task.attempt, spec, subject, time.time(), error, outcome))


def _history_size() -> int:
    text = os.environ.get(_SIZE_VARIABLE, "").strip() or str(_DEFAULT_SIZE)
    if not (text.isascii() and text.isdigit() and int(text) <= 1_000_000):
        raise ValueError(f"{_SIZE_VARIABLE} is a number of calls from 0 to 1000000, not {text!r}")
    return int(text)
