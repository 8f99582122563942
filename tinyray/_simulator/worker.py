"""A simulated worker: the real core worker, inbox, control and executor, with tasks for threads."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import AsyncGenerator
from typing import Any, cast

import trio

from tinyray._core_worker.identity import Identity
from tinyray._core_worker.scopes import current_call
from tinyray._model.members import Peer
from tinyray._model.specs import WorkerBoot
from tinyray._simulator.checkers import Checkers
from tinyray._simulator.core import SimulatedCore
from tinyray._simulator.machine import Process
from tinyray._simulator.network import MemoryTransport, Socket
from tinyray._simulator.user import User
from tinyray._wire import messages as m
from tinyray._wire.calls import RETRYABLE
from tinyray._wire.directory import Directory
from tinyray._wire.loop import Loop
from tinyray._wire.rpc import Caller, serve
from tinyray._wire.transport import ChannelClosed
from tinyray._wire.waits import Changes
from tinyray._worker import inbox
from tinyray._worker.concurrency import Groups
from tinyray._worker.control import Control
from tinyray._worker.execution import Executor, Outcome, load_code
from tinyray._worker.streaming import GeneratorClosed, Streamer
from tinyray.exceptions import RayError

_SHORTEST_CALL_SECONDS = 0.0001
_LAST_REPLIES_SECONDS = 0.005


class ProgramError(Exception):
    """What a simulated program raises on purpose. Anything else but a `RayError` is a bug."""


class ExitActor(Exception):
    """Stands for `exit_actor()`."""


class SimulatedWorker:
    def __init__(self, loop: Loop, checkers: Checkers, process: Process, boot: WorkerBoot) -> None:
        world = checkers.world
        transport = MemoryTransport(world.network, process)
        control, calls = transport.listen(), transport.listen(carries_calls=True)
        peer = Peer(boot.worker_id, boot.job.id, boot.node.ref, process.pid, control.address, calls.address)
        directory = Directory(Caller(loop, transport, world.random), boot.gcs_address)
        me = Identity(peer, boot.node, boot.job, boot.settings)
        self._core = core = SimulatedCore(loop, directory, transport, world.random, me)
        self._checkers = checkers
        self._process = process
        self.inbox = inbox.Inbox(core, process.claims)
        self._executor = Executor(core, self.inbox)
        core.me.on_blocked = self.inbox.status_changed.ring
        self._control = Control(core, self.inbox, self)
        self._changes = Changes()
        self._construction: m.ConstructActor | None = None
        self._is_exiting = False
        self._groups: Groups | None = None
        self._busy: Counter[str] = Counter()  # threads, by concurrency group
        self._actor: User | None = None
        checkers.watch(process, core)
        loop.spawn(serve, control, self._control.handlers())
        loop.spawn(calls.serve, self._read_calls)
        loop.spawn(directory.tell_node, boot.node.ref, m.RegisterWorker(peer))

    def construct(self, request: m.ConstructActor) -> None:
        self._construction = request
        self._changes.notify()

    def exit(self) -> None:
        self._checkers.groups.exits(self._process)
        self._is_exiting = True
        self._changes.notify()

    def read(self, seconds: float) -> bool:
        """Calls reach the inbox as soon as they arrive."""
        return True

    async def run(self) -> None:
        while not self._is_exiting:
            await self._process.scheduled()
            if self._construction:
                await self._construct()
            elif not self._start_a_call() and not self._is_exiting:
                await self._changes.next()
        while self.inbox.running:
            with trio.move_on_after(1 if self._busy.total() else _LAST_REPLIES_SECONDS):
                await self._changes.next()
        await trio.sleep(self._actor.exit_hook_seconds if self._actor else 0)
        await self._process.scheduled()

    def _start_a_call(self) -> bool:
        queues, limits = {"": self.inbox.queue}, {"": 1}
        if groups := self._groups:
            groups.read(0)
            queues, limits = groups.queues, groups.limits
        for group, queue in queues.items():
            if self._busy[group] < limits[group] and (call := self.inbox.take(queue)):
                self._busy[group] += 1
                self._core.loop.spawn(self._execute, call, group)
                return True
        return False

    async def _read_calls(self, socket: Socket) -> None:
        caller = inbox.Caller(self.inbox, socket)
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
        self._groups = Groups(cast(Any, self), request.spec)
        self._executor.enter_lease(request.terms)
        self._executor.instance = self._actor = User(self._checkers, self._process, core)
        self._checkers.started(self._actor, request.terms)
        try:
            await core.fetch([arguments.values, *(value for _, value in arguments.dependencies)])
            args, _ = self._executor.arguments(arguments.values, arguments.dependencies)
            await load_code(request.spec.code)(self._actor, *args)
        except (RayError, ProgramError) as error:
            self._control.constructed(repr(error))
        else:
            self._control.constructed(None)
            limits = {"": request.spec.max_concurrency, **dict(request.spec.concurrency_groups)}
            self._checkers.groups.serves(self._process, request.spec.id, limits)

    async def _execute(self, call: inbox.Call, group: str) -> None:
        current_call.set(call)
        started = trio.current_time()
        user = self._actor or User(self._checkers, self._process, self._core)
        self._checkers.runs(user, call.task_id, call.caller.peer.id)
        if call.terms:
            user.task_id = call.task_id
            self._checkers.started(user, call.terms)
        try:
            with self._checkers.groups.running(self._process, call.task_id, call.spec.concurrency_group):
                results, flags, refs = await self._attempt(user, call)
        except ExitActor:
            del self.inbox.running[call.task_id]
            self._is_exiting = True
            self._checkers.groups.exits(self._process)
            await self._control.announce_exit()
        else:
            if flags & RETRYABLE:
                self._checkers.raised.add(call.task_id)
            if call.terms:
                self._checkers.finished(user)
                user.let_go()
            await self._process.scheduled()
            seconds = max(_SHORTEST_CALL_SECONDS, trio.current_time() - started)
            self.inbox.answer(call, results, flags, seconds, refs)
        self._checkers.running_calls[self._process] -= 1
        self._busy[group] -= 1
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
                    value = function(*args)
                    value = await (self._stream(call, value) if call.spec.yields else value)
                finally:
                    call.interrupt = None
            if interrupted.cancelled_caught:
                call.stops_children = False
                return executor.raised(call, KeyboardInterrupt())
            outcome = executor.returned(call, value)
            await self._core.flush()
        except (RayError, ProgramError, GeneratorClosed, ConnectionError) as error:
            return executor.raised(call, error.with_traceback(None))
        return outcome

    async def _stream(self, call: inbox.Call, items: AsyncGenerator[Any, None]) -> None:
        """The steps of `Streamer.run`, with each wait as a checkpoint."""
        core, checker = self._core, self._checkers.generators
        streamer = Streamer(core, call, lambda _: None)
        async with contextlib.aclosing(items):
            async for item in items:
                checker.yields(self._process, call.task_id, item[0], call.spec.backpressure)
                packed = streamer.pack(item)
                await core.flush()
                streamer.send(*packed)
                del item, packed
                if streamer.is_done:
                    break
                if streamer.is_ahead:
                    with core.me.lending_cpu(), checker.paused(self._process, call.task_id):
                        await streamer.await_reader()
                streamer.check_open()
