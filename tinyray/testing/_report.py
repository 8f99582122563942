"""What a failed test's report says of its cluster."""

from __future__ import annotations

import contextlib
import time

import trio

from tinyray._model import events
from tinyray._raylet.launcher import ForkedProcess
from tinyray._raylet.workers import Worker
from tinyray.exceptions import RaySystemError
from tinyray.testing._faults.cluster import RelayedCluster

_LINES = 30
_OUTPUT_SECONDS = 0.5


class ClusterReport:
    """It covers the faults and events from the moment that it is made."""

    def __init__(self, cluster: RelayedCluster) -> None:
        self._cluster = cluster
        self._start = time.time()

    def await_output(self) -> None:
        """What workers have printed must arrive while pytest is still capturing."""

        async def delivered() -> None:
            with trio.move_on_after(_OUTPUT_SECONDS):
                for _, worker in list(self._cluster.workers()):
                    while _has_output(worker):
                        await trio.sleep(0.001)
                for part in list(self._cluster.raylets.values()):
                    if not part.ended.is_set():
                        await part.value.pool.output_delivered(None)

        with contextlib.suppress(RaySystemError):
            self._cluster.loop.run(delivered)

    def sections(self) -> list[tuple[str, str]]:
        faults = [(when, text) for when, text in self._cluster.book.fired.copy() if when >= self._start]
        lifecycle = [(event.time, str(event)) for event in events.since(self._start)]
        parts = {"tinyray faults": faults, "tinyray lifecycle events": lifecycle}
        return [(title, self._last_lines(entries)) for title, entries in parts.items() if entries]

    def _last_lines(self, entries: list[tuple[float, str]]) -> str:
        lines = [f"{when - self._start:7.3f} s  {text}" for when, text in entries[-_LINES:]]
        return "\n".join([f"... {len(entries) - _LINES} earlier"] * (len(entries) > _LINES) + lines)


def _has_output(worker: Worker) -> bool:
    return not worker.death and isinstance(worker.process, ForkedProcess) and worker.process.output.has_output
