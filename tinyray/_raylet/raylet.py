"""Assembles a raylet, and keeps it in touch with the head."""

from __future__ import annotations

import logging
from random import Random
from typing import NamedTuple

import trio

from tinyray._model.ids import new_id
from tinyray._model.labels import NODE_ID_LABEL
from tinyray._model.members import NodeInfo, NodeLoad, NodeRef
from tinyray._model.resources import UNIT, Amounts
from tinyray._model.settings import Settings
from tinyray._objects.arena import Arena
from tinyray._process.launching import Launcher
from tinyray._raylet.actors import LocalActors
from tinyray._raylet.bundles import Bundles
from tinyray._raylet.drain import Drainer
from tinyray._raylet.pool import WorkerPool
from tinyray._raylet.scheduler import Scheduler
from tinyray._raylet.succession import Succession
from tinyray._raylet.tenants import Tenants
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory
from tinyray._wire.loop import Loop
from tinyray._wire.rpc import Caller, serve
from tinyray._wire.transport import Transport
from tinyray._wire.waits import keep_forgetting, race, sleep_awake

_LOAD_REPORT_PAUSE_SECONDS = 0.002
_FAREWELL_SECONDS = 1.0

logger = logging.getLogger("tinyray")


class NodeOptions(NamedTuple):
    resources: Amounts
    store_bytes: int
    is_head: bool
    ip: str = "127.0.0.1"
    hostname: str = "localhost"
    labels: dict[str, str] | None = None
    spill_directory: str | None = None


class Raylet:
    def __init__(
        self,
        loop: Loop,
        directory: Directory,
        launcher: Launcher,
        random: Random,
        node: NodeInfo,
        arena: Arena,
        settings: Settings,
        head: m.HeadId,
    ) -> None:
        self.node = node
        self.stopped = trio.Event()
        self.tenants = tenants = Tenants(loop, directory, launcher, node.ref, arena)
        self.pool = WorkerPool(loop, directory, launcher, random, node, settings, tenants.worker_gone)
        self.scheduler = Scheduler(loop, directory, node, self.pool, settings.kill_timeout, tenants.admit)
        tenants.pool, tenants.scheduler = self.pool, self.scheduler
        self.pool.on_exiting = lambda worker: self.scheduler.table.idle.pop(worker, None)
        self.succession = Succession(head, self.scheduler, self.pool, tenants)
        self.drainer = Drainer(
            loop, directory, node, tenants, settings.kill_timeout, lambda: self.stop(graceful=False)
        )
        self.handlers = {
            **tenants.handlers(),
            **tenants.objects.handlers(),
            **self.scheduler.handlers(),
            **self.succession.handlers(),
            **self.drainer.handlers(),
            **Bundles(self.scheduler, self.pool).handlers(),
            **LocalActors(self.pool, settings.kill_timeout).handlers(),
            m.Inspect: self._report,
            m.ForceStacks: self._force_stacks,
        }
        self._directory = directory
        self._settings = settings
        loop.spawn(self._stay_in_touch)
        store = tenants.objects.store
        ended = self.scheduler.table.ended, self.pool.deaths, tenants.orphans, store.freed, store.unpinned
        loop.spawn(keep_forgetting, *ended)

    async def stop(self, *, graceful: bool, tell_head: bool = True) -> None:
        """Return when every worker is gone."""
        self.scheduler.is_stopping = True
        self.scheduler.reschedule()
        grace = self._settings.kill_timeout if graceful else 0
        await self.pool.end_all(self.pool.workers.values(), "node_died", grace)
        await self.pool.output_delivered(None)
        if tell_head:
            with trio.move_on_after(_FAREWELL_SECONDS):  # a head that misses this notices the silence
                await self._directory.call_gcs(m.UnregisterNode(self.node.ref.id))
        self.stopped.set()

    def _report(self, request: m.Inspect) -> m.Row:
        from tinyray._raylet.report import report

        return report(self, request)

    async def _force_stacks(self, request: m.ForceStacks) -> str:
        from tinyray._raylet.report import force_stacks

        return await force_stacks(self, request)

    async def _stay_in_touch(self) -> None:
        reason = await self._beat()
        if not self.scheduler.is_stopping:
            logger.warning("node %s is ending its workers: %s", self.node.ref.id, reason)
            await self.stop(graceful=False, tell_head=False)

    async def _beat(self) -> str:
        """Return why this node has to stop."""
        interval = self._settings.heartbeat_interval
        silent_seconds = 0.0
        with trio.move_on_after(interval / 2):  # the head has just heard of this node, and that it is idle
            await self._load_differs(self.scheduler.load())
        while silent_seconds < self._settings.head_timeout:
            load = self.scheduler.load()
            beat = m.Heartbeat(self.node.ref.id, load, self.succession.head)
            reply = await race(
                lambda beat=beat: self._directory.call_gcs(beat),  # type: ignore[misc]
                lambda: sleep_awake(interval),
            )
            if isinstance(reply, str):
                return reply
            accepted = reply and self.succession.follow(reply)
            if reply and not accepted:
                await sleep_awake(interval)
            silent_seconds = 0 if accepted else silent_seconds + interval
            if accepted:
                with trio.move_on_after(interval):
                    await self._load_differs(load)
        return f"it has not heard from the head for {self._settings.head_timeout:g} s"

    async def _load_differs(self, reported: NodeLoad) -> None:
        """Other nodes should soon hear of room here."""
        while True:
            if not self.scheduler.is_alone:
                await trio.sleep(_LOAD_REPORT_PAUSE_SECONDS)
                if self.scheduler.load().replace(sequence=reported.sequence) != reported:
                    return
            await self.scheduler.changes.next()


async def start_raylet(
    loop: Loop,
    transport: Transport,
    launcher: Launcher,
    random: Random,
    gcs_address: str,
    options: NodeOptions,
) -> Raylet:
    """To end `loop` without a `stop` first is to crash the node."""
    directory = Directory(Caller(loop, transport, random), gcs_address)
    node_id = new_id(random)
    arena = Arena(node_id, options.store_bytes, options.spill_directory)
    loop.defer(arena.close)
    listener = transport.listen()
    ref = NodeRef(node_id, listener.address)
    own_names = (options.ip, "__internal_head__") if options.is_head else (options.ip,)
    resources = {f"node:{name}": UNIT for name in own_names} | options.resources
    labels = {**(options.labels or {}), NODE_ID_LABEL: node_id}
    node = NodeInfo(ref, options.ip, options.hostname, resources, arena.ref, options.is_head, labels)
    settings, head = await directory.call_gcs(m.RegisterNode(node))
    raylet = Raylet(loop, directory, launcher, random, node, arena, settings, head)
    loop.spawn(serve, listener, raylet.handlers)
    return raylet
