"""The calls that this process has seen end. They stay bare fields until somebody asks."""

from __future__ import annotations

import os
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from typing import Any, Literal

from tinyray._core_worker.task import Subject, Task
from tinyray._model.members import Peer
from tinyray._model.payloads import Failure
from tinyray._model.recent import Recent
from tinyray._model.specs import CallSpec

SIZE_VARIABLE = "TINYRAY_HISTORY"

_DEFAULT_SIZE = 10_000
_MAX_FAILURES = 1000
_MAX_ERROR_BYTES = 32 << 10

Run = tuple[bytes, int, CallSpec, Subject, Peer, float, float, type]  # ..., start, seconds, type of results
_RUN_FIELDS = 8

Outcome = Literal["failed", "cancelled", "retried"]  # of an attempt that gave no value


class History:
    """It holds no ref, code or `Failure`, since their lifetimes mean something."""

    def __init__(self) -> None:
        size = history_size()
        # End to end, since tuples that are kept would make the collector's full passes far more frequent.
        self._run_fields: deque[Any] = deque(maxlen=size * _RUN_FIELDS)
        self.failures: deque[tuple[bytes, int, CallSpec, Subject, float, bytes, Outcome]] = deque(
            maxlen=min(size, _MAX_FAILURES)
        )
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
        self.unfinished[task.plan.spec.full_name, outcome] += 1
        fields = self._run_fields
        if fields and (fields[-_RUN_FIELDS], fields[1 - _RUN_FIELDS]) == (task.id, task.attempt):
            self.failed_on[task.id, task.attempt] = fields[4 - _RUN_FIELDS]  # its run is forgotten sooner
        error = failure.data if len(failure.data) <= _MAX_ERROR_BYTES else b""
        self.failures.append(
            (task.id, task.attempt, task.plan.spec, task.submitter.subject, time.time(), error, outcome)
        )


def history_size() -> int:
    text = os.environ.get(SIZE_VARIABLE, "").strip() or str(_DEFAULT_SIZE)
    if not (text.isascii() and text.isdigit() and int(text) <= 1_000_000):
        raise ValueError(f"{SIZE_VARIABLE} is a number of calls from 0 to 1000000, not {text!r}")
    return int(text)
