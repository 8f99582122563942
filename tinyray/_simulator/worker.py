"""A simulated worker: the real core worker, inbox, control and executor, with tasks for threads."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

import trio

from tinyray._core_worker.identity import Identity
from tinyray._core_worker.scopes import current_call
from tinyray._model.members import Peer
from tinyray._model.specs import WorkerBoot
from tinyray._simulator.core import SimulatedCore
from tinyray._simulator.machine import Process
from tinyray._simulator.network import MemoryTransport, Socket
from tinyray._simulator.user import User
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory
from tinyray._wire.loop import Loop
from tinyray._wire.rpc import Caller, serve
from tinyray._wire.transport import ChannelClosed
from tinyray._wire.waits import Changes
from tinyray._worker import inbox
from tinyray._worker.control import Control
from tinyray._worker.execution import Executor, Outcome, load_code
from tinyray.exceptions import RayError

if TYPE_CHECKING:
    from tinyray._simulator.world import World

_SHORTEST_CALL_SECONDS = 0.0001
_LAST_REPLIES_SECONDS = 0.005


class ProgramError(Exception):
    """What a simulated program raises on purpose. Anything else but a `RayError` is a bug."""


class ExitActor(Exception):
    """Stands for `exit_actor()`."""


class SimulatedWorker:
    def __init__(self, loop: Loop, world: World, process: Process, boot: WorkerBoot) -> None:
        transport = MemoryTransport(world.network, process)
        control, calls = transport.listen(), transport.listen(carries_calls=True)
        peer = Peer(boot.worker_id, boot.job.id, boot.node.ref, process.pid, control.address, calls.address)
        directory = Directory(Caller(loop, transport, world.random), boot.gcs_address)
        me = Identity(peer, boot.node, boot.job, boot.settings)
        self._core = core = SimulatedCore(loop, directory, transport, world.random, me)
        self._world = world
        self._process = process
        self._inbox = inbox.Inbox(core, process.claims)
        self._executor = Executor(core, self._inbox)
        core.me.on_blocked = self._inbox.news.ring
        self._control = Control(core, self._inbox, self)
        self._changes = Changes()
        self._construction: m.ConstructActor | None = None
        self._is_exiting = False
        self._free_threads = 1
        self._actor: User | None = None
        world.checkers.watch(process, core)
        loop.spawn(serve, control, self._control.handlers())
        loop.spawn(calls.serve, self._attend)
        loop.spawn(directory.tell_node, boot.node.ref, m.RegisterWorker(peer))

    def construct(self, request: m.ConstructActor) -> None:
        self._construction = request
        self._changes.notify()

    def exit(self) -> None:
        self._is_exiting = True
        self._changes.notify()

    async def run(self) -> None:
        while not self._is_exiting:
            await self._process.scheduled()
            if self._construction:
                await self._construct()
            elif self._free_threads and (call := self._inbox.take()):
                self._free_threads -= 1
                self._core.loop.spawn(self._execute, call)
                del call
            elif not self._is_exiting:
                await self._changes.next()
        while self._inbox.running:
            with trio.move_on_after(_LAST_REPLIES_SECONDS if self._free_threads else 1):
                await self._changes.next()
        await trio.sleep(self._actor.exit_hook_seconds if self._actor else 0)
        await self._process.scheduled()

    async def _attend(self, socket: Socket) -> None:
        caller = inbox.Caller(self._inbox, socket)
        with contextlib.suppress(ChannelClosed):
            while True:
                caller.on_frames(await socket.receive())
                self._changes.notify()
        caller.on_end()

    async def _construct(self) -> None:
        request, self._construction = self._construction, None
        assert request is not None
        core, arguments = self._core, request.arguments
        core.me.actor, core.me.on_blocked = (request.spec, request.incarnation), None
        self._free_threads = request.spec.max_concurrency
        self._executor.enter_lease(request.terms)
        self._executor.instance = self._actor = User(self._world, self._process, core)
        self._world.checkers.started(self._actor, request.terms)
        try:
            await core.fetch([arguments.values, *(value for _, value in arguments.dependencies)])
            args, _ = self._executor.arguments(arguments.values, arguments.dependencies)
            await load_code(request.spec.code)(self._actor, *args)
        except (RayError, ProgramError) as error:
            self._control.constructed(repr(error))
        else:
            self._control.constructed(None)

    async def _execute(self, call: inbox.Call) -> None:
        current_call.set(call)
        started = trio.current_time()
        user = self._actor or User(self._world, self._process, self._core)
        self._world.checkers.runs(user, call.task_id, call.caller.peer.id)
        if call.terms:
            user.task_id = call.task_id
            self._world.checkers.started(user, call.terms)
        try:
            results, flags, refs = await self._attempt(user, call)
        except ExitActor:
            del self._inbox.running[call.task_id]
            self._is_exiting = True
            await self._control.announce_exit()
        else:
            if call.terms:
                self._world.checkers.finished(user)
                user.let_go()
            await self._process.scheduled()
            seconds = max(_SHORTEST_CALL_SECONDS, trio.current_time() - started)
            self._inbox.answer(call, results, flags, seconds, refs)
        self._world.checkers.running_calls[self._process] -= 1
        self._free_threads += 1
        self._changes.notify()
        current_call.set(None)

    async def _attempt(self, user: User, call: inbox.Call) -> Outcome:
        executor = self._executor
        try:
            await self._core.fetch([call.arguments, *(value for _, value in call.dependencies)])
            function, args, _ = executor.prepare(call)
            with trio.CancelScope() as interrupted:
                if call.terms:
                    args = (user, *args)
                    call.interrupt = interrupted.cancel
                if call.cancelled:
                    interrupted.cancel()
                try:
                    await trio.lowlevel.checkpoint_if_cancelled()
                    value = await function(*args)
                finally:
                    call.interrupt = None
            if interrupted.cancelled_caught:
                call.stops_children = False
                return executor.raised(call, KeyboardInterrupt())
            outcome = executor.returned(call, value)
            await self._core.flush()
        except (RayError, ProgramError) as error:
            return executor.raised(call, error.with_traceback(None))
        return outcome
