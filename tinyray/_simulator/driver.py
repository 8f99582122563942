"""A simulated driver, which joins and leaves as a real one does."""

from __future__ import annotations

import contextlib

import trio

from tinyray._core_worker.identity import Identity
from tinyray._model.members import JobInfo, NodeInfo, Peer
from tinyray._node.job_member import JobMember
from tinyray._simulator.checkers import Checkers
from tinyray._simulator.core import SimulatedCore
from tinyray._simulator.machine import Process
from tinyray._simulator.network import MemoryTransport
from tinyray._simulator.user import Program, User
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory
from tinyray._wire.loop import Loop
from tinyray._wire.rpc import Handlers
from tinyray.exceptions import HeadUnreachableError, RaySystemError


class SimulatedDriver(JobMember[SimulatedCore]):
    """It stays after its program has returned, until it is told to leave."""

    def __init__(self, checkers: Checkers, process: Process, program: Program) -> None:
        world = checkers.world
        super().__init__(world.gcs.gcs_address, process.pid, world.random)
        self.process = process
        self.is_busy = True
        self.must_leave = trio.Event()
        self._world = world
        self._checkers = checkers
        self._program = program
        self._transport = MemoryTransport(world.network, process)

    async def run(self, loop: Loop) -> None:
        with contextlib.suppress(ConnectionError, HeadUnreachableError):
            core = await self.join(loop, self._transport)
            user = User(self._checkers, self.process, core)
            self._checkers.started(user, None)
            loop.spawn(self._run_program, user, program := trio.CancelScope())
            await self.must_leave.wait()
            self._world.history.note(self.process, "shuts down")
            program.cancel()
            self._checkers.finished(user)
            core.abandon(RaySystemError("tinyray was shut down"))
            await self.leave()
            self._checkers.job_was_finished(core.me.job.id)

    async def _run_program(self, user: User, scope: trio.CancelScope) -> None:
        with scope:
            await self._program(user)
        self.is_busy = False

    def _choose_node(self, nodes: tuple[NodeInfo, ...]) -> NodeInfo:
        return next((node for node in nodes if node.hostname == self.process.host.name), nodes[0])

    def _describe_job(self, driver: Peer) -> JobInfo:
        self._world.history.alias(driver.id, self.process.name)
        self._world.history.label("job", driver.job_id)
        return JobInfo(driver.job_id, driver.job_id, driver, "", "/", (), None, log_to_driver=False)

    def _make_core(self, loop: Loop, directory: Directory, me: Identity) -> tuple[SimulatedCore, Handlers]:
        core = SimulatedCore(loop, directory, self._transport, self._world.random, me)
        self._checkers.watch(self.process, core)
        return core, {m.ShowWarning: lambda _: None}
