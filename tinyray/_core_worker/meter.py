"""Gathers what users' metrics record in this process, and sends it to the GCS in batches."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

import trio

from tinyray._model.series import MAX_SERIES, Series, add_to
from tinyray._wire import messages as m
from tinyray._wire.waits import Doorbell

if TYPE_CHECKING:
    from tinyray._core_worker.client import Client

_PAUSE_SECONDS = 0.25

logger = logging.getLogger("tinyray")


class Meter:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._unsent: dict[Series, Sequence[float]] = {}
        self._sequence = itertools.count(1)
        self._sending = trio.Lock()
        self._bell = Doorbell(client.loop)
        self._has_warned = False
        client.loop.spawn(self._keep_sending)

    def record(self, series: Series, numbers: Sequence[float]) -> None:
        with self._client.guard:
            is_kept = add_to(self._unsent, series, numbers)
        self._bell.ring()
        if not is_kept and not self._has_warned:
            self._has_warned = True
            logger.warning("metric %s is losing values: there are over %d series", series.name, MAX_SERIES)

    async def send(self) -> None:
        async with self._sending:  # in order, or the GCS would take the earlier for a repeat
            with self._client.guard:
                changes, self._unsent = tuple(self._unsent.items()), {}
            if changes:
                request = m.AddMetrics(self._client.peer.id, next(self._sequence), changes)  # type: ignore[arg-type]
                await self._client.directory.call_gcs(request)

    async def _keep_sending(self) -> None:
        while True:
            await self._bell.wait()
            await self.send()
            await trio.sleep(_PAUSE_SECONDS)


def meter_of(client: Client) -> Meter:
    if client.meter is None:
        with client.guard:
            client.meter = client.meter or Meter(client)
    return client.meter
