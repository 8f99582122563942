"""Which head a raylet obeys, and the heartbeats that it sends there."""

from __future__ import annotations

import trio

from tinyray._model.members import NodeLoad
from tinyray._model.settings import Settings
from tinyray._raylet.scheduler import Scheduler
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory
from tinyray._wire.waits import race, sleep_awake

_LOAD_REPORT_PAUSE_SECONDS = 0.002
_PAUSE_SECONDS_PER_LEASE = 0.00005  # a long report is made less often, so its share of the time is bounded


class HeadLink:
    def __init__(self, directory: Directory, node_id: str, settings: Settings, head: m.HeadId) -> None:
        self._directory = directory
        self._node_id = node_id
        self._settings = settings
        self._head = head

    def follow(self, head: m.HeadId) -> bool:
        """False if it is older than one that this raylet has met."""
        if head.cluster_id == self._head.cluster_id and head.epoch >= self._head.epoch:
            self._head = head
        return head == self._head

    async def send_heartbeats(self, scheduler: Scheduler) -> str:
        """Return why this node has to stop."""
        interval = self._settings.heartbeat_interval
        silent_seconds = 0.0
        with trio.move_on_after(interval / 2):  # the head has just heard of this node, and that it is idle
            await _load_differs(scheduler, scheduler.load())
        while silent_seconds < self._settings.head_timeout:
            load = scheduler.load()
            beat = m.Heartbeat(self._node_id, load, self._head)
            reply = await race(
                lambda beat=beat: self._directory.call_gcs(beat),  # type: ignore[misc]
                lambda: sleep_awake(interval),
            )
            if isinstance(reply, str):
                return reply
            accepted = reply and self.follow(reply)
            if reply and not accepted:
                await sleep_awake(interval)
            silent_seconds = 0 if accepted else silent_seconds + interval
            if accepted:
                with trio.move_on_after(interval):
                    await _load_differs(scheduler, load)
        return f"it has not heard from the head for {self._settings.head_timeout:g} s"


async def _load_differs(scheduler: Scheduler, reported: NodeLoad) -> None:
    """Return when the load has changed, so that other nodes soon hear of room here."""
    while True:
        if not scheduler.is_alone:
            leases = len(scheduler.table.waiting) + len(scheduler.table.active)
            await trio.sleep(max(_LOAD_REPORT_PAUSE_SECONDS, leases * _PAUSE_SECONDS_PER_LEASE))
            if scheduler.load().replace(sequence=reported.sequence) != reported:
                return
        await scheduler.changes.next()
