"""Gathers what users' metrics record in this process, and sends it to the GCS in batches."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import trio

from tinyray._boundary import commit
from tinyray._model.series import MAX_SERIES, Series, add_to
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory
from tinyray._wire.loop import Loop

_PAUSE_SECONDS = 0.25


class Meter:
    def __init__(self, worker_id: str, loop: Loop, directory: Directory, warn: Callable[[str], None]) -> None:
        self._worker_id = worker_id
        self._loop = loop
        self._directory = directory
        self._warn = warn
        self._unsent: dict[Series, Sequence[float]] = {}
        self._sequence = itertools.count(1)
        self._sending = trio.Lock()
        self._is_sending = False
        self._has_warned = False

    def __bool__(self) -> bool:
        return self._is_sending

    def record(self, series: Series, numbers: Sequence[float]) -> None:
        if not add_to(self._unsent, series, numbers) and not self._has_warned:
            self._has_warned = True
            self._warn(f"metric {series.name} is losing values: there are over {MAX_SERIES} series")
        if not self._is_sending:
            self._is_sending = True
            self._loop.spawn(self._keep_sending)

    async def send(self) -> None:
        async with self._sending:  # in order, or the GCS would take the earlier for a repeat
            with commit:
                changes, self._unsent = tuple(self._unsent.items()), {}
            if changes:
                request = m.AddMetrics(self._worker_id, next(self._sequence), changes)  # type: ignore[arg-type]
                await self._directory.call_gcs(request)

    async def _keep_sending(self) -> None:
        while self._is_sending:
            await self.send()
            await trio.sleep(_PAUSE_SECONDS)
            with commit:
                self._is_sending = bool(self._unsent)
