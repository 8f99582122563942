"""How busy each worker is, from the CPU time that it has used between two surveys."""

from __future__ import annotations

from typing import NamedTuple

from tinyray._observe.survey import Survey

_SHORTEST_SECONDS = 0.5  # the kernel counts in hundredths
_LONGEST_SECONDS = 15  # an older sample says nothing of the present


class _Sample(NamedTuple):
    time: float
    cpu_seconds: float
    percent: float | None


class CpuMeter:
    def __init__(self) -> None:
        self._samples: dict[str, _Sample] = {}

    def measure(self, survey: Survey) -> None:
        """Add `cpu_percent` to each worker's row. It is None at first sight, and 100 for one busy core."""
        earlier, self._samples = self._samples, {}
        for report in survey.raylets.values():
            for row in report["workers"]:
                row["cpu_percent"] = None
                if row["cpu_seconds"] is not None:
                    now = _Sample(survey.taken_at, row["cpu_seconds"], None)
                    sample = self._samples[row["worker_id"]] = _compare(earlier.get(row["worker_id"]), now)
                    row["cpu_percent"] = sample.percent


def _compare(before: _Sample | None, now: _Sample) -> _Sample:
    if before is None or (seconds := now.time - before.time) > _LONGEST_SECONDS:
        return now
    if seconds < _SHORTEST_SECONDS:
        return before
    return now._replace(percent=100 * max(0.0, now.cpu_seconds - before.cpu_seconds) / seconds)
