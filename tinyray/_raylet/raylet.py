"""Assembles a raylet from its parts, and stops it."""

from __future__ import annotations

import functools
import logging
from random import Random
from typing import NamedTuple

import trio

from tinyray._model.ids import new_id
from tinyray._model.members import NodeInfo, NodeRef
from tinyray._model.resources import NODE_ID_LABEL, UNIT, Amounts
from tinyray._model.settings import Settings
from tinyray._objects.arena import Arena
from tinyray._process import gpu
from tinyray._raylet.actors import LocalActors
from tinyray._raylet.bundles import Bundles
from tinyray._raylet.cleanup import Cleanup
from tinyray._raylet.clients import Clients
from tinyray._raylet.drain import Drainer
from tinyray._raylet.head import HeadLink
from tinyray._raylet.launcher import ForkLauncher
from tinyray._raylet.launching import Launcher
from tinyray._raylet.logs import Segments, WorkerLogs
from tinyray._raylet.memory import MemoryMonitor
from tinyray._raylet.objects import ObjectService
from tinyray._raylet.pool import WorkerPool
from tinyray._raylet.scheduler import Scheduler
from tinyray._raylet.workers import Worker
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory
from tinyray._wire.loop import Loop
from tinyray._wire.rpc import Caller, serve
from tinyray._wire.transport import Transport
from tinyray._wire.waits import keep_forgetting

_UNREGISTER_SECONDS = 1.0

logger = logging.getLogger("tinyray")


class NodeOptions(NamedTuple):
    resources: Amounts
    store_bytes: int
    is_head: bool
    ip: str = "127.0.0.1"
    hostname: str = "localhost"
    labels: dict[str, str] | None = None
    spill_directory: str | None = None
    log_segments: Segments | None = None  # by default, in memory
    memory_limit: float | None = None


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
        logs: WorkerLogs,
    ) -> None:
        self.node = node
        self.stopped = trio.Event()
        self.pool = pool = WorkerPool(
            loop, directory, launcher, random, node, settings, logs, self._worker_exiting, self._worker_gone
        )
        clients = Clients(loop, directory, node.ref, pool.workers, launcher.await_exit, self._worker_died)
        self._head = HeadLink(directory, node.ref.id, settings, head)
        self.scheduler = scheduler = Scheduler(
            loop, directory, node, pool, settings.kill_timeout, clients, self._head.follow
        )
        self.objects = objects = ObjectService(
            loop, directory, node.ref, arena, clients.is_alive, clients.on_this_node
        )
        self._cleanup = Cleanup(loop, directory, clients, scheduler, pool, objects, self._head.follow)
        leave = functools.partial(self.stop, graceful=False)
        self.drainer = Drainer(
            loop, directory, node, scheduler, pool, objects, clients.drivers, settings.kill_timeout, leave
        )
        self.handlers = {
            **pool.handlers(),
            **logs.handlers(),
            **scheduler.handlers(),
            **objects.handlers(),
            **self._cleanup.handlers(),
            **self.drainer.handlers(),
            **Bundles(scheduler, pool).handlers(),
            **LocalActors(pool, scheduler.table.by_worker, settings.kill_timeout).handlers(),
            m.Inspect: self._report,
            m.ForceStacks: self._force_stacks,
        }
        self._directory = directory
        self._settings = settings
        loop.spawn(self._send_heartbeats)
        ended = scheduler.table.ended, pool.deaths, clients.dead_workers
        loop.spawn(keep_forgetting, *ended, objects.store.freed, objects.store.unpinned)

    async def stop(self, *, graceful: bool, tell_head: bool = True) -> None:
        """Return when every worker is gone."""
        self.scheduler.is_stopping = True
        self.scheduler.reschedule()
        grace = self._settings.kill_timeout if graceful else 0
        await self.pool.end_all(self.pool.workers.values(), "node_died", grace)
        await self.pool.output_delivered(None)
        if tell_head:
            with trio.move_on_after(_UNREGISTER_SECONDS):  # a head that misses this notices the silence
                await self._directory.call_gcs(m.UnregisterNode(self.node.ref.id))
        self.stopped.set()

    def _worker_exiting(self, worker: Worker) -> None:
        self.scheduler.table.idle.pop(worker, None)

    def _worker_gone(self, worker: Worker) -> None:
        self.scheduler.worker_gone(worker)
        self._worker_died(worker.id)

    def _worker_died(self, worker_id: str) -> None:
        self._cleanup.after_worker(worker_id)

    def _report(self, request: m.Inspect) -> m.Row:
        from tinyray._raylet.report import report

        self.objects.read_log()
        return report(request, self.node, self.pool, self.scheduler, self.objects.store)

    async def _force_stacks(self, request: m.ForceStacks) -> str:
        from tinyray._raylet.report import force_stacks

        return await force_stacks(self.pool.workers.get(request.worker_id))

    async def _send_heartbeats(self) -> None:
        reason = await self._head.send_heartbeats(self.scheduler)
        if not self.scheduler.is_stopping:
            logger.warning("node %s is ending its workers: %s", self.node.ref.id, reason)
            await self.stop(graceful=False, tell_head=False)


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
    node = NodeInfo(
        ref, options.ip, options.hostname, resources, arena.ref, options.is_head, labels, gpu.visible()
    )
    settings, head = await directory.call_gcs(m.RegisterNode(node))
    logs = WorkerLogs(options.log_segments)
    raylet = Raylet(loop, directory, launcher, random, node, arena, settings, head, logs)
    loop.spawn(serve, listener, raylet.handlers)
    if isinstance(launcher, ForkLauncher):  # threads and simulated workers have no memory of their own
        loop.spawn(MemoryMonitor(raylet.pool, raylet.scheduler, options.memory_limit).run)
    return raylet
