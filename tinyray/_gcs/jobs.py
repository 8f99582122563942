"""The table of jobs, and the ending of one on every node."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import trio

from tinyray._gcs.nodes import Nodes
from tinyray._model.members import JobInfo
from tinyray._model.recent import Recent
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory
from tinyray._wire.loop import Loop, race
from tinyray._wire.rpc import Handlers


@dataclass(eq=False)
class Job:
    info: JobInfo
    stopping: bool = False
    stopped: trio.Event = field(default_factory=trio.Event)
    warnings: Recent[str, None] = field(default_factory=lambda: Recent(100))


class Jobs:
    end_actors: Callable[[str], Awaitable[None]]

    def __init__(self, loop: Loop, nodes: Nodes, directory: Directory) -> None:
        self.running: dict[str, Job] = {}
        self.ended: Recent[str, JobInfo | None] = Recent()
        self._loop = loop
        self._nodes = nodes
        self._directory = directory

    def handlers(self) -> Handlers:
        return {
            m.RegisterJob: self._register,
            m.GetJob: lambda request: self.get(request.job_id),
            m.FinishJob: self._finish,
            m.AwaitJobEnd: lambda request: self.end(request.job_id),
        }

    def get(self, job_id: str) -> JobInfo | None:
        job = self.running.get(job_id)
        return job.info if job and not job.stopping else None

    def add(self, info: JobInfo) -> None:
        self.running[info.id] = Job(info)

    def stop(self, job_id: str) -> None:
        job = self.running.get(job_id)
        if job is None:
            self.ended.setdefault(job_id)  # its registration may still be on the way
        elif not job.stopping:
            job.stopping = True
            self._loop.spawn(self._stop_everywhere, job)

    async def end(self, job_id: str) -> None:
        if job := self.running.get(job_id):
            await job.stopped.wait()

    def warn(self, job_id: str, text: str) -> None:
        job = self.running.get(job_id)
        if job and text not in job.warnings:
            job.warnings[text] = None
            self._loop.spawn(self._directory.tell_peer, job.info.driver, m.ShowWarning(text))

    def _register(self, request: m.RegisterJob) -> None:
        if request.job.id not in self.running and request.job.id not in self.ended:
            self.add(request.job)
            self._loop.spawn(self._end_with_drivers_node, request.job)

    async def _end_with_drivers_node(self, job: JobInfo) -> None:
        """Its raylet is who watches a driver, so without that raylet the job could last for ever."""
        await race(lambda: self._nodes.death(job.driver.node.id), lambda: self.end(job.id))
        self.stop(job.id)

    async def _finish(self, request: m.FinishJob) -> None:
        self.stop(request.job_id)
        await self.end(request.job_id)

    async def _stop_everywhere(self, job: Job) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.end_actors, job.info.id)
            for node in self._nodes.alive():
                nursery.start_soon(self._directory.tell_node, node.info.ref, m.StopJob(job.info.id))
        del self.running[job.info.id]
        self.ended[job.info.id] = job.info.replace(variables=None)
        job.stopped.set()
