"""Assembles the GCS, and on a new head compares its tables with what the raylets have."""

from __future__ import annotations

import contextlib
from random import Random

import trio

from tinyray._gcs.actors import Actors
from tinyray._gcs.archive import Archive
from tinyray._gcs.groups import Groups
from tinyray._gcs.jobs import Jobs
from tinyray._gcs.journal import Journal, Table
from tinyray._gcs.kv import KeyValues
from tinyray._gcs.nodes import Nodes
from tinyray._gcs.packages import Packages
from tinyray._gcs.placement import Placer
from tinyray._gcs.rows import ClusterRow
from tinyray._gcs.storage.interface import StorageError
from tinyray._model.ids import new_id
from tinyray._model.members import NodeRef
from tinyray._model.settings import Settings
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory, NodeDied
from tinyray._wire.loop import Loop
from tinyray._wire.rpc import Caller, serve
from tinyray._wire.transport import Transport
from tinyray._wire.waits import race


class Gcs(Directory):
    """It is its own directory: it learns of deaths from its tables, where others have to ask it."""

    def __init__(
        self,
        loop: Loop,
        transport: Transport,
        random: Random,
        settings: Settings,
        journal: Journal | None = None,
    ) -> None:
        self.journal = journal = journal or Journal()
        if journal.is_durable:
            loop.spawn(journal.keep_writing)
        listener = transport.listen()
        super().__init__(Caller(loop, transport, random), listener.address)
        clusters: Table[ClusterRow] = journal.table("cluster")
        if journal.rows and not clusters.stored():
            raise StorageError("this namespace is damaged: it has records, but not that of its cluster")
        cluster = clusters.stored().get("") or ClusterRow(new_id(random), settings)
        clusters.put("", cluster)
        self.settings = settings = cluster.settings  # the nodes still keep to those of the first head
        self.reconciled = trio.Event()
        head = m.HeadId(cluster.id, new_id(random), journal.epoch)
        self.nodes = Nodes(loop, self.caller, settings, journal, head)
        self.jobs = Jobs(loop, self.nodes, self, journal, settings.node_timeout, self._end_actors)
        self.groups = Groups(loop, self, self.nodes, self.jobs, journal)
        self.packages = Packages(loop, self.jobs, journal)
        placer = Placer(loop, self.nodes, self.groups, self.jobs.warn)
        self.actors = Actors(loop, self, self.nodes, self.jobs, placer, journal)
        self.kv, self.archive = KeyValues(journal), Archive()
        parts = (
            self.nodes,
            self.jobs,
            placer,
            self.actors,
            self.groups,
            self.packages,
            self.kv,
            self.archive,
        )
        handlers = {name: handler for part in parts for name, handler in part.handlers().items()}
        handlers[m.AwaitStorageOutage] = lambda _: journal.outage()
        handlers[m.GetStorageTrouble] = lambda _: journal.trouble()
        handlers[m.Inspect] = self._report
        loop.spawn(race, lambda: serve(listener, handlers), journal.superseded.wait)
        loop.spawn(self._reconcile)

    def _report(self, request: m.Inspect) -> m.Row:
        from tinyray._gcs.report import report

        return report(
            request, self.settings, self.nodes, self.jobs, self.actors, self.groups, self.kv, self.archive
        )

    async def _end_actors(self, job_id: str) -> None:
        await self.actors.end_job(job_id)

    async def _reconcile(self) -> None:
        """End what this head has no record of. Stored actors and jobs resume by repeating their requests."""
        if self.journal.epoch > 1:
            async with trio.open_nursery() as nursery:
                for node in self.nodes.alive():
                    nursery.start_soon(self._reconcile_with, node.info.ref)
        self.reconciled.set()

    async def _reconcile_with(self, node: NodeRef) -> None:
        workers = (actor.worker for actor in self.actors.living.values())
        adopted = tuple(worker.id for worker in workers if worker and worker.node == node)
        with contextlib.suppress(NodeDied):
            for job_id in await self.call_node(node, m.Reconcile(self.nodes.head, adopted)):
                if job_id not in self.jobs.running:
                    await self.call_node(node, m.StopJob(job_id))

    async def node_death(self, node_id: str) -> bool:
        return await self.nodes.death(node_id)

    async def job_end(self, job_id: str) -> None:
        await self.jobs.end(job_id)
