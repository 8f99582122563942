"""What a simulated program can do: tinyray's API in async form, reporting each step to the checkers."""

from __future__ import annotations

import contextlib
import math
import pickle
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import trio

from tinyray._boundary import commit
from tinyray._core_worker.failures import mark_fetched
from tinyray._core_worker.ref import Ref
from tinyray._core_worker.scopes import TaskScope, current_nursery
from tinyray._core_worker.task import Code, Plan, Submitter
from tinyray._model.groups import Bundle, GroupSpec, Strategy
from tinyray._model.ids import new_id
from tinyray._model.payloads import Failure
from tinyray._model.resources import Demand, Shape, to_shape
from tinyray._model.specs import ActorSpec, CallSpec
from tinyray._objects.serialization import load_error
from tinyray._simulator.core import SimulatedCore
from tinyray._simulator.machine import Process
from tinyray._wire import messages as m

if TYPE_CHECKING:
    from tinyray._simulator.world import World

Program = Callable[..., Awaitable[Any]]  # its first argument is a `User`

ONE_CPU = Demand(to_shape({"CPU": 1}))
NOTHING = Demand()


class Handle(NamedTuple):
    ref: Ref
    in_order: bool


class User:
    """A driver's program, one running task, or an actor."""

    def __init__(self, world: World, process: Process, core: SimulatedCore) -> None:
        self.world = world
        self.process = process
        self.core = core
        self.refs: list[Ref] = []
        self.handles: list[Handle] = []
        self.groups: list[str] = []
        self.task_id: bytes | None = None
        self.exit_hook_seconds = 0.0
        self._started: defaultdict[TaskScope | None, tuple[list[bytes], list[str]]] = defaultdict(
            lambda: ([], [])
        )
        self._codes: dict[Program, Code] = {}

    def let_go(self) -> None:
        self.refs.clear()
        self.handles.clear()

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
        """`options` are fields of `CallSpec`."""
        code = self._codes.setdefault(program, Code(pickle.dumps(program)))
        plan = Plan(CallSpec(program.__name__, code.digest, **options), retries, code)
        with commit:
            submitter = self.core.submitter(demand)
        return await self._submit(plan, submitter, args, None)

    async def call(self, actor: Handle, program: Program, *args: object, retries: int = 0) -> Ref:
        with commit:
            queue = self.core.actors.submitter(actor.ref, "Simulated", actor.in_order, {}).queues[""]
        plan = Plan(CallSpec(program.__name__, "__ray_call__"), retries)
        return await self._submit(plan, queue, (program, *args), actor.ref)

    async def _submit(
        self, plan: Plan, submitter: Submitter, args: tuple[object, ...], actor: Ref | None
    ) -> Ref:
        core = self.core
        payload, dependencies, pins = core.values.arguments(plan.spec.name, args, {})
        await core.flush()
        task = core.tasks.new_task(plan, payload, dependencies, (pins, actor))
        ref = task.returns[0]
        with commit:
            core.tasks.submit(task, submitter, core.scopes.current())
        self._note("submits", ref._id[:-4], *(("to", actor._id) if actor else ()))
        self.world.checkers.submitted(ref._id[:-4], plan.max_retries)
        self._started[current_nursery.get()][0].append(ref._id[:-4])
        return ref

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
        self.world.checkers.registered[spec.id] = None
        if not spec.detached:
            self._started[scope][1].append(spec.id)
        return Handle(ref, spec.max_concurrency == 1)

    async def kill(self, actor: Handle, grace: float = 0, *, final: bool = True, wait: bool = False) -> None:
        core, actor_id = self.core, actor.ref.hex()
        self._note("kills", actor_id, "with grace", grace, "for good" if final else "once")
        spared = await core.within_head_timeout(lambda: core.actors.kill(actor_id, "killed", grace, final))
        self.world.checkers.kill_returned(actor_id, math.inf if final else spared, grace)
        if wait:
            await core.directory.call_gcs(m.AwaitActorExit(actor_id, spared))
            self.world.checkers.kill_was_awaited(actor_id, spared)

    def cancel(self, ref: Ref, *, force: bool = False, recursive: bool = True) -> None:
        self._note("cancels", ref._id[:-4], "by force" if force else "gently")
        self.core.loop.spawn(self.core.canceller.cancel, ref, force, recursive)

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
        with self.core.me.lending_cpu():
            await ended.wait()
        self._note("leaves its nursery")
        self.world.checkers.nursery_ended(*self._started.pop(nursery, ([], [])))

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
