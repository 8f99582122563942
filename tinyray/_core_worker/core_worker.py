"""The core worker as users' threads see it: on real sockets, with calls that block and can be interrupted."""

from __future__ import annotations

import contextlib
import functools
import logging
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from random import Random
from time import monotonic
from typing import Any, TypeVar, cast

import trio

from tinyray._boundary import check_may_block, commit, is_inside, run_queued
from tinyray._core_worker.blockers import blocker_of_object
from tinyray._core_worker.identity import Identity
from tinyray._core_worker.parts import Parts
from tinyray._core_worker.reading import Reader
from tinyray._core_worker.ref import Ref
from tinyray._core_worker.routes import Route
from tinyray._core_worker.scopes import current_nursery
from tinyray._core_worker.task import Plan
from tinyray._core_worker.threads import CallbackThread, Finalizers
from tinyray._core_worker.values import Views, unpickle
from tinyray._core_worker.waiting import Waits, outcome_of
from tinyray._model.ids import task_of
from tinyray._model.payloads import Failure, Payload, RefName, Stored
from tinyray._model.resources import Demand
from tinyray._model.series import Series
from tinyray._model.specs import ActorSpec
from tinyray._objects.serialization import Pickled, dump_error
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory
from tinyray._wire.loop import Loop, LoopCall
from tinyray._wire.rpc import Handlers
from tinyray._wire.sockets import SocketTransport
from tinyray.exceptions import GetTimeoutError, ObjectLostError, RaySystemError

R = TypeVar("R")

_CANCEL_PATIENCE_SECONDS = 0.1
_LEAST_FETCH_SECONDS = 1.0  # a value that exists is not failed by `timeout=0`

logger = logging.getLogger("tinyray")


class CoreWorker(Parts):
    """Its public methods are called from anywhere in the user's code, and make their own commits."""

    def __init__(self, me: Identity, loop: Loop, directory: Directory, transport: SocketTransport) -> None:
        reader = Reader(loop, transport)
        super().__init__(me, loop, directory, reader, Finalizers(), Random())
        self.waits = Waits(me, reader, self.results, self.scopes)
        self._callbacks = CallbackThread("tinyray-futures")
        self._warnings = CallbackThread("tinyray-warnings")
        self._last_cancel: LoopCall[None] | None = None

    def handlers(self) -> Handlers:
        return {**super().handlers(), m.Inspect: self.report, m.FindBlockers: self._find_blockers}

    def _find_blockers(self, request: m.FindBlockers) -> tuple[m.Blocker | None, ...]:
        return tuple(
            blocker_of_object(self, step.id) if step.kind == "object" else None for step in request.steps
        )

    def report(self, request: m.Inspect) -> m.Row:
        from tinyray._core_worker.report import report

        return report(self, request)

    def warn(self, text: str) -> None:
        self._warnings.hand(functools.partial(logger.warning, "%s", text))

    def show_unfetched_failures(self) -> None:
        """The program has ended. Return when they have been shown."""
        with commit:
            if not self.me.ended:
                self.network.catch_up()
            self.printer.print_the_rest()
        self._warnings.close()

    def close(self, *, wait: bool = True) -> None:
        for thread in (self.finalizers, self._callbacks, self._warnings):
            thread.close(wait=wait)

    def request(self, request: m.Request[R]) -> R:
        self.me.check_running()
        return self.loop.run(self.ask, request)

    def record_metric(self, series: Series, numbers: Sequence[float]) -> None:
        self.loop.commit(functools.partial(self.meter.record, series, numbers))

    # Tasks and actors

    def task_route(self, plan: Plan, demand: Demand) -> Route:
        if plan.max_retries == 0:
            demand = demand.replace(is_retriable=False)
        return Route(self, self.waits, plan, functools.partial(self.submitter, demand))

    def method_route(
        self, plan: Plan, handle: Ref, name: str, in_order: bool, limits: Mapping[str, int], max_pending: int
    ) -> Route:
        """`name` is that of the actor's class, and `limits` those of its concurrency groups."""
        actor = functools.partial(self.actors.submitter, handle, name, in_order, limits)
        is_guarded = max_pending > 0 or plan.spec.target == "__ray_terminate__"
        admit = (lambda task: actor().admit(task, max_pending)) if is_guarded else None
        return Route(
            self, self.waits, plan, lambda: actor().queues[plan.spec.concurrency_group], handle, admit
        )

    def create_actor(self, spec: ActorSpec, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Ref:
        check_may_block()
        # A detached actor may restart when its creator's objects are long gone.
        arguments = self.values.arguments(spec.class_name, args, kwargs, inline=spec.detached)
        with commit:
            scope = self.scopes.current()
        return self.loop.run(self.actors.create, spec, *arguments, scope)

    def find_actor(self, namespace: str, name: str, *, must_stay: bool) -> tuple[Ref, ActorSpec] | None:
        self.me.check_running()
        return self.loop.run(functools.partial(self.actors.find, namespace, name, must_stay=must_stay))

    def kill(self, handle: Ref, grace_seconds: float, *, final: bool, wait: bool) -> None:
        async def order() -> None:
            kill = functools.partial(self.actors.kill, handle.hex(), "killed", grace_seconds, final)
            spared = await self.within_head_timeout(kill)
            if wait:
                await self.directory.call_gcs(m.AwaitActorExit(handle.hex(), spared))

        self.me.check_usable(handle)
        self.me.check_running()
        (self.loop.submit if is_inside() else self.loop.run)(order)

    def cancel(self, ref: Ref, force: bool, recursive: bool) -> None:
        """Wait a moment for the worker to have the order, so that what the caller does next comes after."""
        orders = []

        def order() -> None:
            if task := self.tasks.find(ref):
                self.canceller.mark([task], force=force)
            if ref._owner is not self.me.peer or (task and (task.link or task.descendants_on)):
                orders.append(self.loop.submit(self.canceller.cancel, ref, force, recursive))

        if force and not is_inside():
            run_queued()  # the task's submission may still be queued
        if force and (task := self.tasks.find(ref)) and task.plan.code is None:
            raise ValueError("force=True is not supported for actor tasks: use kill() to end the actor")
        self.loop.commit(order)
        if not is_inside() and orders and (self._last_cancel is None or self._last_cancel.wait(0)):
            self._last_cancel = orders[0]
            orders[0].wait(_CANCEL_PATIENCE_SECONDS)

    # Objects

    def await_quick_reply(self, ref: Ref) -> None:
        """Most calls are answered at once. Then a `get` that starts with this need not set up a wait."""
        task = self.tasks.pending.get(task_of(ref._id))
        if task and task.link and not (self.me.lease_requests or current_nursery.get()):
            self.waits.reader.read_next()

    def get(self, refs: Sequence[Ref], timeout: float | None) -> list[Any]:
        pending = [ref for ref in refs if ref._payload is None]
        if pending and not (len(pending) < len(refs) and _any_failed(refs)):
            deadline = math.inf if timeout is None else monotonic() + timeout
            if not self.waits.block(pending, len(pending), deadline, True):
                raise GetTimeoutError(f"get() timed out after {timeout:g} s")
            timeout = timeout and deadline - monotonic()
        if current_nursery.get() and _any_failed(refs):
            self.scopes.check_nursery()
        return self.values.of_all(refs, timeout)

    def wait(self, refs: list[Ref], count: int, timeout: float | None) -> tuple[list[Ref], list[Ref]]:
        ready = _first_ready(refs, count)
        if len(ready) < count and not (timeout == 0 and is_inside()):
            self.waits.block(refs, count, math.inf if timeout is None else monotonic() + timeout, False)
            ready = _first_ready(refs, count)
        if len(ready) == 1:
            rest = refs[:]
            rest.remove(ready[0])
            return ready, rest
        chosen = set(ready)
        return ready, [ref for ref in refs if ref not in chosen]

    async def awaited(self, ref: Ref) -> Any:
        self.me.check_usable(ref)
        if ref._payload is None:
            await self.waits.ready(ref)
        if not isinstance(ref._payload, Stored):
            return self.get((ref,), None)[0]
        if (views := self.store.open_now(ref._payload)) is None:
            (views,) = await outcome_of(self.loop.submit(self.lineage.open, [ref._payload]))
        return unpickle(ref._payload, views, ref._nested)

    def future(self, ref: Ref) -> Future[Any]:
        self.me.check_usable(ref)
        self.me.check_running()
        future: Future[Any] = Future()
        future.object_ref = ref  # type: ignore[attr-defined]

        def fulfil() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    (value,) = self.values.of_all([ref], None)
                except BaseException as error:
                    future.set_exception(error)
                else:
                    future.set_result(value)

        def listener(_: Ref) -> None:
            self.network.watch(-1)
            self._callbacks.hand(fulfil)

        def listen() -> None:
            self.network.watch(+1)
            if ref._payload is None:
                self.results.listen(ref, listener)
            else:
                listener(ref)

        self.loop.commit(listen)
        return future

    def ref_to(self, compute: Callable[[], Awaitable[Payload]]) -> Ref:
        """A ref whose value the trio thread works out."""

        async def resolve() -> None:
            payload: Payload = dump_error(RaySystemError("tinyray was shut down"))
            try:
                payload = await compute()
            finally:
                with commit:
                    self.results.resolve(ref, payload)

        self.me.check_running()
        ref = self.tasks.new_ref()
        self.loop.commit(lambda: self.loop.spawn(resolve))
        return ref

    def adopt(self, name: RefName) -> Ref:
        check_may_block()
        with commit:
            return self.references.adopt(name)

    def pin_for_good(self, ref: Ref) -> RefName:
        def pin() -> None:
            self.references.track(ref)
            self.references.pinned_for_good[ref] = None

        self.loop.commit(pin)
        return ref._id, ref._owner

    def write_stored(self, stored: Stored, value: Pickled) -> Stored:
        return self.store.write(stored, value)

    def open_stored(self, objects: Sequence[Stored], seconds: float | None) -> Sequence[Views]:
        found = list(map(self.store.open_now, objects))
        if missing := [stored for stored, views in zip(objects, found, strict=True) if views is None]:
            fetched = iter(self._ask_for(missing, seconds))
            return [views or next(fetched) for views in found]
        return cast("Sequence[Views]", found)

    def _ask_for(self, objects: Sequence[Stored], seconds: float | None) -> Sequence[Views]:
        async def in_time(open_all: Callable[[Any], Awaitable[Sequence[Views]]]) -> Sequence[Views]:
            with trio.move_on_after(math.inf if seconds is None else max(seconds, _LEAST_FETCH_SECONDS)):
                return await open_all(objects)
            raise GetTimeoutError("get() timed out while the object was being copied or rebuilt")

        with contextlib.suppress(ObjectLostError):
            return self.loop.run(in_time, self.store.open)
        with self.me.lending_cpu():  # the tasks that rebuild it may need this very CPU
            return self.loop.run(in_time, self.lineage.open)


def _any_failed(refs: Sequence[Ref]) -> bool:
    return any(type(ref._payload) is Failure for ref in refs)


def _first_ready(refs: list[Ref], count: int) -> list[Ref]:
    ready = []
    for ref in refs:
        if ref._payload is not None:
            ready.append(ref)
            if len(ready) == count:
                break
    return ready
