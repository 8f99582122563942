"""Starts a node's workers, watches each until it is reaped, and is the one place that ends them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from random import Random
from typing import TypeVar

import trio

from tinyray._model.death import Cause, Death
from tinyray._model.ids import new_id
from tinyray._model.members import JobInfo, NodeInfo
from tinyray._model.recent import Recent
from tinyray._model.resources import Demand, WorkerKind
from tinyray._model.settings import Settings
from tinyray._model.specs import WorkerBoot
from tinyray._raylet.launching import Launcher
from tinyray._raylet.logs import WorkerLogs
from tinyray._raylet.output import WorkerOutput
from tinyray._raylet.workers import Worker, WorkerState
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory
from tinyray._wire.loop import Loop
from tinyray._wire.rpc import Handlers
from tinyray._wire.waits import Changes, race, sleep_awake

R = TypeVar("R")

_START_SECONDS = 30
_LAST_OUTPUT_SECONDS = 2


class WorkerPool:
    def __init__(
        self,
        loop: Loop,
        directory: Directory,
        launcher: Launcher,
        random: Random,
        node: NodeInfo,
        settings: Settings,
        logs: WorkerLogs,
        on_exiting: Callable[[Worker], object],
        on_gone: Callable[[Worker], None],
    ) -> None:
        self.workers: dict[str, Worker] = {}
        self.deaths: Recent[str, Death] = Recent()
        self.logs = logs
        self.starts = Changes()
        self._loop = loop
        self._directory = directory
        self._launcher = launcher
        self._random = random
        self._node = node
        self._settings = settings
        self._on_exiting = on_exiting
        self._on_gone = on_gone
        self._changes: dict[Worker, Changes] = {}  # until its last output is delivered

    def handlers(self) -> Handlers:
        return {
            m.AwaitWorkerExit: lambda request: self.death(request.worker_id),
            m.AwaitDeadlineArmed: self._await_deadline_armed,
        }

    def start(self, job: JobInfo, demand: Demand, kind: WorkerKind) -> Worker:
        job = job.replace(environment=kind.environment)
        boot = WorkerBoot(
            new_id(self._random),
            self._node,
            self._directory.gcs_address,
            job,
            self._settings,
            kind.thread_limit,
            kind.gpu_ids,
            () if job.warm_imports is None or kind.gpu_ids else (*job.warm_imports, *demand.libraries),
        )
        worker = Worker(boot.worker_id, job, self._launcher.launch(boot), kind)
        self.workers[worker.id] = worker
        self._changes[worker] = Changes()
        self._loop.spawn(self._supervise, worker)
        self.starts.notify()
        return worker

    def end(self, worker: Worker, cause: Cause, grace_seconds: float, detail: str = "") -> None:
        """Arm SIGKILL, then ask the worker to exit. In that order, the asking cannot hold up the kill."""
        if not worker.order_exit(cause, trio.current_time(), grace_seconds):
            return
        worker.process.kill_after(grace_seconds)
        self._on_exiting(worker)
        self._changes[worker].notify()
        assert worker.order is not None
        worker.order.detail = detail
        if grace_seconds > 0 and worker.peer and not worker.order.asked:
            worker.order.asked = True
            self._loop.spawn(self.call, worker, m.KillActor())

    async def end_all(self, workers: Iterable[Worker], cause: Cause, grace_seconds: float) -> None:
        """End them together, under one deadline."""
        workers = list(workers)
        for worker in workers:
            self.end(worker, cause, grace_seconds if worker.peer else 0)
        for worker in workers:
            await self.death(worker.id)

    async def end_templates(self, job_id: str) -> None:
        await self._launcher.end_job(job_id)

    async def output_delivered(self, job_id: str | None) -> None:
        for worker, changes in list(self._changes.items()):
            if worker.death and job_id in (None, worker.job.id):
                await changes.until(lambda worker=worker: worker not in self._changes)  # type: ignore[misc]

    async def death(self, worker_id: str) -> Death:
        worker = self.workers.get(worker_id)
        if worker is None:
            return self.deaths.get(worker_id) or Death("crashed", detail="it ended long ago")
        while worker.death is None:
            await self._changes[worker].next()
        return worker.death

    async def _await_deadline_armed(self, request: m.AwaitDeadlineArmed) -> None:
        if worker := self.workers.get(request.worker_id):
            await self._changes[worker].until(
                lambda: (
                    worker.death
                    or (worker.order and worker.order.deadline <= trio.current_time() + request.grace_seconds)
                )
            )

    async def call(self, worker: Worker, request: m.Request[R]) -> R | Death:
        assert worker.peer is not None
        address = worker.peer.address

        async def answer() -> R | Death:
            return await self._directory.caller.call(address, request)

        return await race(answer, lambda: self.death(worker.id))

    async def _supervise(self, worker: Worker) -> None:
        with contextlib.closing(worker.process):
            async with trio.open_nursery() as relays:
                output = WorkerOutput(worker, self._directory, self.logs)
                output.start(relays)
                async with trio.open_nursery() as watchdog:
                    watchdog.start_soon(self._enforce_start_deadline, worker)
                    status = await worker.process.wait()
                    watchdog.cancel_scope.cancel()
                if worker.order and worker.order.detail:
                    status = status._replace(error=worker.order.detail)
                self.deaths[worker.id] = worker.reaped(output.finish(status), trio.current_time())
                del self.workers[worker.id]
                self._on_gone(worker)
                self._changes[worker].notify()
                relays.cancel_scope.relative_deadline = _LAST_OUTPUT_SECONDS
        self._changes.pop(worker).notify()

    async def _enforce_start_deadline(self, worker: Worker) -> None:
        environment = worker.kind.environment
        seconds = environment.setup_seconds if environment else _START_SECONDS
        for _ in range(seconds):
            await sleep_awake(1)
            if worker.state is not WorkerState.STARTING:
                return
        self.end(worker, "setup_failed" if environment else "crashed", 0)
