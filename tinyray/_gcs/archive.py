"""What outlives the process that recorded it: past tasks and users' metrics. None of it is stored."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence

from tinyray._model.recent import Recent
from tinyray._model.series import MAX_SERIES, Series, add_to
from tinyray._wire import messages as m
from tinyray._wire.rpc import Handlers

_MAX_TOTALS = 10_000

logger = logging.getLogger("tinyray")


class Archive:
    def __init__(self) -> None:
        self.tasks: Recent[tuple[str, int], m.Row] = Recent()
        self.metrics: dict[Series, Sequence[float]] = {}
        self.totals: Counter[tuple[str, str]] = Counter()
        self.counted: Recent[str, None] = Recent()  # the clients whose calls are in the totals
        self._sequences: Recent[str, int] = Recent()
        self._has_warned = False

    def handlers(self) -> Handlers:
        return {m.ArchiveTasks: self._archive_tasks, m.AddMetrics: self._add_metrics}

    def _archive_tasks(self, request: m.ArchiveTasks) -> None:
        for row in reversed(request.tasks):
            self.tasks[row["task_id"], row["attempt_number"]] = row
        if request.client_id not in self.counted:
            self.counted[request.client_id] = None
            for function, outcome, count in request.totals:
                has_room = len(self.totals) < _MAX_TOTALS or (function, outcome) in self.totals
                self.totals[function if has_room else "(others)", outcome] += count

    def _add_metrics(self, request: m.AddMetrics) -> None:
        if request.sequence <= self._sequences.get(request.client_id, 0):
            return
        self._sequences[request.client_id] = request.sequence
        for fields, numbers in request.changes:
            if not add_to(self.metrics, Series(*fields), numbers) and not self._has_warned:
                self._has_warned = True
                logger.warning("metric %s is left out: there are over %d series", fields[0], MAX_SERIES)
