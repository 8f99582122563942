"""What a simulated program can do: tinyray's API in async form, reporting each step to the checkers."""

from __future__ import annotations

import contextlib
import math
import pickle
import weakref
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Any

import trio

from tinyray._boundary import commit
from tinyray._core_worker.failures import mark_fetched
from tinyray._core_worker.ref import Ref
from tinyray._core_worker.scopes import TaskScope, current_nursery
from tinyray._core_worker.streams import END
from tinyray._core_worker.task import WAITING, Code, Plan, Submitter
from tinyray._core_worker.threads import Finalizer
from tinyray._model.groups import Bundle, GroupSpec, Strategy
from tinyray._model.ids import new_id
from tinyray._model.payloads import Failure
from tinyray._model.resources import Demand, Shape, to_shape
from tinyray._model.specs import ActorSpec, CallSpec
from tinyray._objects.serialization import load_error
from tinyray._simulator.call_checkers import Generator
from tinyray._simulator.checkers import Checkers
from tinyray._simulator.core import SimulatedCore
from tinyray._simulator.holder import Handle, Holder
from tinyray._simulator.machine import Process
from tinyray._simulator.rules import ITEMS
from tinyray._wire import messages as m
from tinyray.exceptions import ActorAlreadyExistsError, RayError

Program = Callable[..., Awaitable[Any]]  # its first argument is a `User`
Yielding = Callable[..., AsyncGenerator[Any, None]]

ONE_CPU = Demand(to_shape({"CPU": 1}))
NOTHING = Demand()


class User(Holder):
    """A driver's program, one running task, or an actor."""

    def __init__(self, checkers: Checkers, process: Process, core: SimulatedCore) -> None:
        super().__init__(process, core)
        self.world = checkers.world
        self.checkers = checkers
        self.generators: list[Generator] = []
        self.groups: list[str] = []
        self.exit_hook_seconds = 0.0
        self._started: defaultdict[TaskScope | None, tuple[list[bytes], list[str]]] = defaultdict(
            lambda: ([], [])
        )
        self._codes: dict[Program | Yielding, Code] = {}

    def let_go(self) -> None:
        self.refs.clear()
        self.handles.clear()
        self.generators.clear()

    async def put(self, value: object) -> Ref:
        ref = self.core.values.put(value)
        await self.core.flush()
        self._note("puts", ref._id)
        return ref

    async def get(self, ref: Ref, timeout: float = math.inf) -> Any:
        """None at the timeout."""
        core = self.core
        with trio.move_on_after(timeout):
            if ref._payload is None:
                with core.me.lending_cpu():
                    await core.results.any_ready([ref])
            if isinstance(ref._payload, Failure):
                mark_fetched(ref._payload)
                raise load_error(ref._payload)
            await core.fetch([ref._payload])
            return core.values.of_all([ref], None)[0]
        return None

    async def submit(
        self, program: Program, *args: object, demand: Demand = ONE_CPU, retries: int = 0, **options: Any
    ) -> Ref:
        """`options` are fields of `CallSpec`, here and in the next two."""
        return (await self._submit(demand, program, args, retries, options))[0]

    async def call(
        self, actor: Handle, program: Program, *args: object, retries: int = 0, **options: Any
    ) -> Ref:
        return (await self._submit(actor, program, args, retries, options))[0]

    async def generate(
        self,
        place: Demand | Handle,
        program: Yielding,
        length: int,
        *args: object,
        retries: int = 0,
        **options: Any,
    ) -> Generator:
        """`program` is to yield `length` pairs, each of an index and anything, unless it fails."""
        _, generator = await self._submit(
            place, program, args, retries, options | {"yields": "streaming"}, length
        )
        assert generator is not None
        self.generators.append(generator)
        self.core.loop.spawn(self._drain_at_the_end, weakref.ref(generator))
        return generator

    async def _submit(
        self,
        place: Demand | Handle,
        program: Program | Yielding,
        args: tuple[object, ...],
        retries: int,
        options: dict[str, Any],
        length: int = 0,
    ) -> tuple[Ref, Generator | None]:
        core, actor, generator = self.core, None, None
        submitter: Submitter
        with commit:
            if isinstance(place, Handle):
                plan = Plan(CallSpec(program.__name__, "__ray_call__", **options), retries)
                queues = core.actors.submitter(place.ref, "Simulated", place.in_order, place.limits).queues
                submitter = queue = queues[plan.spec.concurrency_group]
                args, actor = (program, *args), place
            else:
                code = self._codes.setdefault(program, Code(pickle.dumps(program)))
                plan = Plan(CallSpec(program.__name__, code.digest, **options), retries, code)
                submitter = core.submitter(place)
        payload, dependencies, pins = core.values.arguments(plan.spec.name, args, {})
        await core.flush()
        task = core.tasks.new_task(plan, payload, dependencies, (pins, actor.ref if actor else None))
        ref = task.returns[0]
        with commit:
            if stream := task.stream:
                generator = Generator(stream, ref, length)
                stream.reader = core.finalizers.watch(generator, stream.drop, Finalizer)
                self.checkers.generators.submitted(self, generator)
            core.tasks.submit(task, submitter, core.scopes.current())
        self._note("submits", task.id, *(("to", actor.ref._id) if actor else ()), options or "")
        self.checkers.submitted(task.id, plan.max_retries)
        if actor and not any(other.state is WAITING for other in (task, *queue.waiting)):
            self.checkers.groups.called(self, actor.ref.hex(), task)
        self._started[current_nursery.get()][0].append(task.id)
        return ref, generator

    async def next(self, generator: Generator, timeout: float = math.inf) -> tuple[Ref, int] | None:
        """An item and its index. None at the end, or at the timeout."""
        stream = generator.stream
        with trio.move_on_after(timeout), self.core.me.lending_cpu():
            while stream.refs[0]._payload is None:
                await self.core.results.any_ready([stream.refs[0]])
        if (payload := stream.refs[0]._payload) is END:
            if not isinstance(generator.done._payload, Failure) and generator.taken != generator.length:
                self.world.history.fail(ITEMS, stream.task_id, "ends after", generator.taken, "items")
        elif payload is not None:
            self._note("takes item", generator.taken, "of", stream.task_id)
            generator.taken += 1
            with commit:
                return stream.take(), generator.taken - 1
        return None

    async def get_item(self, ref: Ref, index: int, timeout: float = math.inf) -> Any:
        if (item := await self.get(ref, timeout)) and item[0] != index:
            self.world.history.fail(ITEMS, ref._id, "is item", item[0], "but came as item", index)
        return item

    async def _drain_at_the_end(self, find: Callable[[], Generator | None]) -> None:
        """A generator that is held and never read would rightly stay paused for ever."""
        await self.world.long_tasks_end.wait()
        generator = find()
        while generator and (item := await self.next(generator)):
            with contextlib.suppress(RayError):
                await self.get_item(*item)

    async def create(
        self, constructor: Program, *args: object, demand: Demand = NOTHING, **options: Any
    ) -> Handle:
        """`options` are fields of `ActorSpec`."""
        core = self.core
        code = pickle.dumps(constructor)
        spec = ActorSpec(new_id(core.random), "Simulated", code, b"", core.me.peer, demand, "", **options)
        self._note("creates", self.world.history.label("actor", spec.id), demand, options)
        values, dependencies, pins = core.values.arguments("Simulated", args, {}, inline=spec.detached)
        await core.flush()
        with commit:
            scope = core.scopes.current()
        ref = await core.actors.create(spec, values, dependencies, pins, scope)
        self.checkers.registered[spec.id] = None
        if not spec.detached:
            self._started[scope][1].append(spec.id)
        return Handle.of(ref, spec)

    async def get_if_exists(self, name: str, constructor: Program, *args: object, **options: Any) -> Handle:
        while True:
            killed = self.checkers.killed_for_good()
            if found := await self.core.actors.find("", name, must_stay=True):
                self._note("finds", found[1], "by the name", name)
                self.checkers.found(self, found[0], killed)
                return Handle.of(*found)
            with contextlib.suppress(ActorAlreadyExistsError):
                return await self.create(constructor, *args, name=name, **options)

    async def kill(self, actor: Handle, grace: float = 0, *, final: bool = True, wait: bool = False) -> None:
        core, actor_id = self.core, actor.ref.hex()
        self._note("kills", actor_id, "with grace", grace, "for good" if final else "once")
        spared = await core.within_head_timeout(lambda: core.actors.kill(actor_id, "killed", grace, final))
        self.checkers.kill_returned(actor_id, math.inf if final else spared, grace)
        if wait:
            await core.directory.call_gcs(m.AwaitActorExit(actor_id, spared))
            self.checkers.kill_was_awaited(actor_id, spared)

    def cancel(self, ref: Ref, *, force: bool = False, recursive: bool = True) -> None:
        self._note("cancels", ref._id[:-4], "by force" if force else "gently")
        self.core.loop.spawn(self.core.canceller.cancel, ref, force, recursive)
        if self.core.tasks.find(ref):
            self.checkers.generators.reader_left(ref._id[:-4], "has cancelled it")

    @contextlib.asynccontextmanager
    async def nursery(self, timeout: float) -> AsyncIterator[None]:
        with commit:
            nursery = self.core.scopes.open_nursery()
        self._note("enters a nursery")
        ended = trio.Event()

        async def supervise() -> None:
            await self.core.canceller.supervise(nursery, timeout)
            ended.set()

        self.core.loop.spawn(supervise)
        token = current_nursery.set(nursery)
        failed = True
        try:
            yield
            failed = False
        finally:
            current_nursery.reset(token)
            nursery.end_body(failed=failed)
            for task_id in self._started[nursery][0]:
                self.checkers.generators.reader_left(task_id, "has left its nursery")
        with self.core.me.lending_cpu():
            await ended.wait()
        self._note("leaves its nursery")
        self.checkers.nursery_ended(*self._started.pop(nursery, ([], [])))

    async def create_group(self, strategy: Strategy, *shapes: Shape) -> str:
        core = self.core
        spec = GroupSpec(
            new_id(core.random), tuple(map(Bundle, shapes)), strategy, "", owners=(core.me.job.id,)
        )
        self._note("creates", self.world.history.label("group", spec.id))
        await core.ask(m.CreateGroup(spec))
        return spec.id

    def _note(self, *words: object) -> None:
        self.world.history.note(self.process, *words)
