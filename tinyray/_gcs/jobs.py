"""The table of jobs, and the ending of one on every node."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import trio

from tinyray._gcs.journal import Journal, Table
from tinyray._gcs.nodes import Nodes
from tinyray._gcs.rows import JobRow
from tinyray._model import events
from tinyray._model.members import JobInfo
from tinyray._model.recent import Recent
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory
from tinyray._wire.loop import Loop
from tinyray._wire.rpc import Handlers
from tinyray._wire.waits import Changes, race, sleep_awake


@dataclass(eq=False)
class Job:
    info: JobInfo
    node_id: str | None = None  # of the raylet that watches its driver
    stopping: bool = False
    moves: Changes = field(default_factory=Changes)
    stopped: trio.Event = field(default_factory=trio.Event)
    warnings: Recent[str, None] = field(default_factory=lambda: Recent(100))


class Jobs:
    def __init__(
        self,
        loop: Loop,
        nodes: Nodes,
        directory: Directory,
        journal: Journal,
        move_seconds: float,
        end_actors: Callable[[str], Awaitable[None]],
    ) -> None:
        self.running: dict[str, Job] = {}
        self.ended: Recent[str, JobInfo | None] = Recent()
        self._loop = loop
        self._nodes = nodes
        self._directory = directory
        self._move_seconds = move_seconds
        self._end_actors = end_actors
        self._table: Table[JobRow] = journal.table("jobs")
        self._ended_table: Table[tuple[JobInfo | None]] = journal.table("ended_jobs", self.ended.limit)
        self.ended.update((job_id, info) for job_id, (info,) in self._ended_table.stored().items())
        for job_id, row in self._table.stored().items():
            job = self.running[job_id] = Job(row.info, row.node_id, row.stopping)
            loop.spawn(self._stop_everywhere if job.stopping else self._end_with_drivers_node, job)

    def handlers(self) -> Handlers:
        return {
            m.RegisterJob: self._register,
            m.MoveDriver: self._move_driver,
            m.GetJob: lambda request: self.get(request.job_id),
            m.ListJobs: self._list,
            m.FinishJob: self._finish,
            m.AwaitJobEnd: lambda request: self.end(request.job_id),
        }

    def get(self, job_id: str) -> JobInfo | None:
        job = self.running.get(job_id)
        return job.info if job and not job.stopping else None

    def add(self, info: JobInfo, node_id: str | None = None) -> Job:
        job = self.running[info.id] = Job(info, node_id)
        events.record("job", info.id, "RUNNING")
        self._store(job)
        return job

    def stop(self, job_id: str) -> None:
        job = self.running.get(job_id)
        if job is None:
            if job_id not in self.ended:
                self._remember(job_id, None)  # its registration may still be on the way
        elif not job.stopping:
            job.stopping = True
            self._store(job)
            self._loop.spawn(self._stop_everywhere, job)

    async def end(self, job_id: str) -> None:
        if job := self.running.get(job_id):
            await job.stopped.wait()

    def warn(self, job_id: str, text: str) -> None:
        job = self.running.get(job_id)
        if job and text not in job.warnings:
            job.warnings[text] = None
            self._loop.spawn(self._directory.tell_peer, job.info.driver, m.ShowWarning(text))

    async def warn_if_it_outlives(self, job_id: str, dead_node_id: str, text: str) -> None:
        """A job ends with its driver's node, as at `shutdown`, unless the driver moves to another."""
        if (job := self.running.get(job_id)) and job.node_id == dead_node_id:
            await race(job.moves.next, job.stopped.wait)
        if job and not job.stopping:
            self.warn(job_id, text)

    def _list(self, _: m.ListJobs) -> tuple[m.JobView, ...]:
        return tuple(
            m.JobView(info.replace(variables=None), info.id in self.running)
            for info in (*self.ended.values(), *(job.info for job in self.running.values()))
            if info and info.id == info.origin
        )

    def _store(self, job: Job) -> None:
        self._table.put(job.info.id, JobRow(job.info.replace(variables=None), job.node_id, job.stopping))

    def _remember(self, job_id: str, info: JobInfo | None) -> None:
        self.ended[job_id] = info
        self._ended_table.put(job_id, (info,))

    async def _register(self, request: m.RegisterJob) -> None:
        info = request.job
        if info.id not in self.running and info.id not in self.ended:
            self._loop.spawn(self._end_with_drivers_node, self.add(info, info.driver.node.id))
        await self._table.saved(info.id)

    async def _move_driver(self, request: m.MoveDriver) -> None:
        job = self.running.get(request.job_id)
        if job and job.node_id == request.old_node_id:
            job.node_id = request.node_id
            self._store(job)
            job.moves.notify()
        await self._table.saved(request.job_id)

    async def _end_with_drivers_node(self, job: Job) -> None:
        """Its raylet is who watches a driver, so without a raylet the job could last for ever."""

        async def stranded() -> None:
            left = None
            while job.node_id and job.node_id != left:
                await self._nodes.death(left := job.node_id)
                if job.node_id == left:
                    await race(job.moves.next, lambda: sleep_awake(self._move_seconds))
            self.stop(job.info.id)

        if job.node_id:
            await race(stranded, job.stopped.wait)

    async def _finish(self, request: m.FinishJob) -> None:
        self.stop(request.job_id)
        await self._ended_table.saved(request.job_id)
        await self.end(request.job_id)

    async def _stop_everywhere(self, job: Job) -> None:
        await self._table.saved(job.info.id)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._end_actors, job.info.id)
            for node in self._nodes.alive():
                nursery.start_soon(self._directory.tell_node, node.info.ref, m.StopJob(job.info.id))
        del self.running[job.info.id]
        self._table.delete(job.info.id)
        self._remember(job.info.id, job.info.replace(variables=None))
        job.stopped.set()
        events.record("job", job.info.id, "ENDED")
