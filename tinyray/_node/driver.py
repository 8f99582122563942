"""Joins this process to a cluster as a new job, and takes it out again."""

from __future__ import annotations

import contextlib
import os
from random import Random

import trio

from tinyray._core_worker.core_worker import CoreWorker
from tinyray._core_worker.identity import Identity
from tinyray._model.ids import new_id
from tinyray._model.members import JobInfo, JobOptions, NodeInfo, Peer
from tinyray._node.console import Console
from tinyray._node.job_member import JobMember
from tinyray._objects.arena import is_on_this_host
from tinyray._objects.classes import ship_main_by_value
from tinyray._process.tree import absolute_sys_path
from tinyray._wire.background import Part, start_part
from tinyray._wire.directory import Directory
from tinyray._wire.loop import Loop
from tinyray._wire.rpc import Handlers, transport_towards
from tinyray._wire.sockets import UNIX_SCHEME
from tinyray.exceptions import RaySystemError

SUBMISSION_VARIABLE = "TINYRAY_JOB_ID"


class Driver(JobMember[CoreWorker]):
    def __init__(self, loop: Loop, address: str, options: JobOptions) -> None:
        """It blocks, so call it from a user's thread."""
        super().__init__(address, os.getpid(), Random())
        ship_main_by_value()
        self._loop = loop
        self._options = options
        self._part: Part[CoreWorker] = loop.run(start_part, loop, self._start)
        self._console.thread.start()  # now, since none can be started while the interpreter exits

    def stop_work(self) -> None:
        self.core.show_unfetched_failures()
        self.core.abandon(RaySystemError("tinyray was shut down"))
        self.core.me.is_closed = True

    def finish_job(self) -> None:
        """Return when the job's workers are gone, on a cluster that lives on."""
        self.core.store.copy_out_live_views()
        if not self.is_cut_off:
            with contextlib.suppress(RaySystemError):
                self.core.loop.run(self._archive_and_leave)

    def close(self) -> None:
        with (
            contextlib.closing(self.core),
            contextlib.closing(self._console.thread),
            contextlib.suppress(RaySystemError),
        ):
            self._loop.run(self._part.close)

    async def _archive_and_leave(self) -> None:
        async with trio.open_nursery() as nursery:
            if self.core.has_records:
                nursery.start_soon(self.core.archive_records)
            await self.leave()

    async def _start(self, loop: Loop) -> CoreWorker:
        self._transport = transport_towards(loop, self._address)
        return await self.join(loop, self._transport)

    def _is_on_host_of(self, node: NodeInfo) -> bool:
        return is_on_this_host(node.arena)

    def _describe_job(self, driver: Peer) -> JobInfo:
        return JobInfo(
            id=driver.job_id,
            origin=driver.job_id,
            driver=driver,
            namespace=self._options.namespace or new_id(self._random),
            directory=_working_directory(),
            sys_path=(*self._options.search_path, *absolute_sys_path()),
            variables=dict(os.environ) if self._address.startswith(UNIX_SCHEME) else None,
            log_to_driver=self._options.log_to_driver,
            submission=os.environ.get(SUBMISSION_VARIABLE),
            environment=self._options.environment,
            warm_imports=self._options.warm_imports,
            detaches_actors=self._options.detaches_actors,
            log_format=self._options.log_format,
        )

    def _make_core(self, loop: Loop, directory: Directory, me: Identity) -> tuple[CoreWorker, Handlers]:
        self._console = Console(loop)
        return CoreWorker(me, loop, directory, self._transport), self._console.handlers()


def _working_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return "/"
