"""The `Runtime` that `explore` provides. Each of its calls is a point at which others may go first."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from typing import Any, NoReturn

from tinyray._api import options as opts
from tinyray._api.described import _Class, _Function
from tinyray._api.native import actor_interface
from tinyray._api.runtime import Whereabouts
from tinyray._core_worker.ref import ObjectRef
from tinyray._core_worker.scopes import Aborted
from tinyray._model.death import Death
from tinyray._objects.serialization import dump_code
from tinyray.exceptions import ActorAlreadyExistsError, GetTimeoutError, PendingCallsLimitExceeded
from tinyray.testing._explore import deadlocks, loops
from tinyray.testing._explore.activities import Condition
from tinyray.testing._explore.cluster import Cluster
from tinyray.testing._explore.code import pack_class, pack_code
from tinyray.testing._explore.crashes import Crashes
from tinyray.testing._explore.nodes import Nodes
from tinyray.testing._explore.nursery import SimulatedNursery
from tinyray.testing._explore.objects import Object, SimulatedRef, Store, Value, check_ref
from tinyray.testing._explore.proxies import SimulatedContext, SimulatedGenerator, SimulatedHandle
from tinyray.testing._explore.scheduler import Scheduler
from tinyray.testing._explore.trace import show_arguments
from tinyray.testing._explore.work import Actor, Call, Wait, current_call, is_aborted, open_nursery

_DEFAULT_RETRIES = 3


class _Route:
    worker = NotImplemented  # it equals no core worker, so the route is never reused for a second call

    def __init__(self, submit: Callable[[tuple[Any, ...], dict[str, Any]], Any]) -> None:
        self.submit = submit


class SimulatedRuntime:
    ref_types: tuple[type, ...] = (ObjectRef,)

    def __init__(self, scheduler: Scheduler, nodes: Nodes, crashes: Crashes, job: Mapping[str, Any]) -> None:
        """`job` holds the arguments of `init`."""
        self.scheduler = scheduler
        self.store = Store(self)
        self.cluster = cluster = Cluster(scheduler, self.store, nodes, crashes)
        self.namespace: str = job.get("namespace") or "explore"
        self.checkpoint = cluster.calls.checkpoint
        scheduler.after_sleep = cluster.calls.maybe_crash
        scheduler.break_deadlock = lambda: deadlocks.break_circle(scheduler, cluster.calls.pending)
        cluster.variables = dict((job.get("runtime_env") or {}).get("env_vars", {}))
        if job.get("kill_timeout") is not None:
            cluster.limits.kill_timeout = job["kill_timeout"]
        self._code: dict[object, Value] = {}  # it is pickled once a session
        self._kv: dict[tuple[bytes, bytes], bytes] = {}

    def close(self) -> None:
        self.cluster.close()

    def whereabouts(self) -> Whereabouts:
        return Whereabouts("explore", self.cluster.nodes.all[0].id)

    def context(self) -> SimulatedContext:
        self.scheduler.check_thread()
        return SimulatedContext()

    def gpu_ids(self) -> list[Any]:
        return [*map(int, self.context().get_accelerator_ids()["GPU"])]

    def node_ip_address(self) -> str:
        return "127.0.0.1"

    # Tasks and actors

    def task_route(self, function: _Function, options: opts.Options) -> _Route:
        def submit(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            self.checkpoint()
            cluster = self.cluster
            if function not in self._code:
                self._code[function] = pack_code(function.function, f"the function {function.name}")
            merged = opts.for_code(function.function) | options
            call = cluster.new_call(function.name, None, merged, args, kwargs)
            call.code, call.full_name = self._code[function], f"{function.module}.{function.name}"
            call.retries = options.get("max_retries", _DEFAULT_RETRIES)
            call.demand, call.variables = cluster.nodes.demand(options, 1), cluster.variables_for(options)
            return cluster.submit(call)

        return _Route(submit)

    def create_actor(
        self, described: _Class, options: opts.Options, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> SimulatedHandle:
        self.checkpoint()
        cluster, process = self.cluster, self.scheduler.current.process
        interface, backend, concurrency = actor_interface(described, options)
        if described not in self._code:
            self._code[described] = pack_class(described.cls, described.name)
        arguments = cluster.pack_arguments(described.name, args, kwargs)
        name, namespace = options.get("name"), options.get("namespace", self.namespace)
        if name and cluster.actors.find(name, namespace):
            cluster.note(f"finds the name {name!r} taken")
            raise ActorAlreadyExistsError(f"The name {name!r} (namespace {namespace!r}) is already taken")
        actor = Actor(cluster.label(described.name), self.scheduler.new_key(), process, options, arguments)
        actor.interface, actor.pickled_interface = interface, dump_code(interface)
        actor.code, actor.backend, actor.namespace = self._code[described], backend, namespace
        actor.limits = {"": concurrency, **options.get("concurrency_groups", {})}
        actor.restarts, actor.is_detached = (
            options.get("max_restarts", 0),
            options.get("lifetime") == "detached",
        )
        names_a_resource = "num_gpus" in options or any(map(options.get, ("resources", "accelerator_type")))
        actor.demand = cluster.nodes.demand(options, int(names_a_resource))
        actor.variables = cluster.variables_for(options)
        actor.handle_object = Object(self.store, process, actor.label, actor)
        handle = SimulatedHandle(actor.handle_object.ref_in(process))
        cluster.note(f"creates {actor.label}({show_arguments(args, kwargs)})")
        cluster.actors.create(actor)
        return handle

    def call_method(
        self, actor: Actor, method: str, options: opts.Options, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        self.checkpoint()
        interface, process = actor.interface, self.scheduler.current.process
        name = f"{interface.class_name}.{method}"
        if 0 < (limit := interface.max_pending_calls) <= sum(call.owner is process for call in actor.calls):
            raise PendingCallsLimitExceeded(
                f"{name} was not submitted: this process has reached the actor's max_pending_calls of {limit}"
            )
        call = self.cluster.new_call(name, actor, options, args, kwargs)
        call.method, call.full_name = method, f"{interface.module}.{name}"
        call.retries = options.get("max_task_retries", 0)
        return self.cluster.submit(call)

    def find_actor(self, name: str, namespace: str | None, *, must_stay: bool) -> SimulatedHandle | None:
        self.checkpoint()
        find = functools.partial(self.cluster.actors.find, name, namespace or self.namespace)
        if must_stay and (found := find()):
            own = (call for call in found.calls if call.owner is self.scheduler.current.process)
            if any(call.method == "__ray_terminate__" for call in own):
                self.scheduler.wait(lambda: find() is not found, None, lambda: f"{found.label} to exit")
        actor = find()
        self.cluster.note(f"looks up {name!r} and finds {actor.label if actor else 'no actor'}")
        return SimulatedHandle(actor.handle_object.ref_in(self.scheduler.current.process)) if actor else None

    def named_actors(self, all_namespaces: bool) -> list[Any]:
        self.checkpoint()
        named = [
            {"name": actor.options["name"], "namespace": actor.namespace}
            for actor in self.cluster.actors.living
            if "name" in actor.options and not actor.ending
        ]
        return (
            named if all_namespaces else [one["name"] for one in named if one["namespace"] == self.namespace]
        )

    def kill(self, actor: Any, no_restart: bool, force: bool, timeout: float | None, wait: bool) -> None:
        check_ref(actor._actor_ref)
        self.checkpoint()
        actors, victim = self.cluster.actors, actor._actor_ref._object.source
        process = victim.process
        self.cluster.note(f"kills {victim.label}")
        if not force:
            actors.retire(victim, "killed", timeout, may_restart=not no_restart)
        elif victim.node:
            actors.end(victim, Death("killed", "sigkill", signal=9), may_restart=not no_restart)
        elif no_restart:
            actors.end(victim, Death("killed"))
        self.scheduler.stop_if_dead()
        if wait and victim.node:
            self.scheduler.wait(lambda: not process.is_alive, None, lambda: f"{victim.label} to end")

    def exit_actor(self) -> None:
        self.scheduler.check_thread()
        if isinstance(actor := self.scheduler.current.process.work, Actor):
            self.cluster.actors.retire(actor, "exited")
            sys.exit(0)

    def cancel(self, ref: Any, force: bool, recursive: bool) -> None:
        check_ref(ref)
        self.checkpoint()
        if not isinstance(call := ref._object.source, Call):
            return
        if force and call.actor and not call.is_settled:
            raise ValueError("force=True is not supported for actor tasks: use kill() to end the actor")
        self.cluster.note(f"cancels {call.label}")
        self.cluster.cancel(call, force=force)
        if recursive:
            self.cluster.cancel_descendants(call, force=force)
        self.scheduler.stop_if_dead()

    def nursery(self, timeout: float | None) -> SimulatedNursery:
        return SimulatedNursery(self.cluster, timeout)

    # Objects

    def put(self, value: object) -> SimulatedRef:
        self.checkpoint()
        return self.cluster.calls.put(value)

    def block(self, condition: Condition, timeout: float | None, waits_for: Callable[[], str]) -> bool:
        """A wait that a failing nursery cuts short."""
        nursery = open_nursery()
        wakes = (lambda: nursery.is_stopping or condition()) if nursery else condition
        with self.cluster.calls.lending_cpu():
            self.scheduler.wait(wakes, timeout, waits_for)
        self.cluster.calls.maybe_crash()
        if is_aborted():
            raise Aborted
        return bool(condition())

    @contextlib.contextmanager
    def _waiting_for(self, objects: list[Object], needed: int, timeout: float | None) -> Iterator[None]:
        """Lets the search for deadlocks see the wait."""
        call, activity = current_call.get(), self.scheduler.current
        if call is None or timeout is not None or call.activity is not activity:
            yield
            return
        call.wait = Wait(objects, needed, activity, self.scheduler.steps)
        try:
            yield
        finally:
            call.wait = None

    async def until(self, condition: Condition, waits_for: Callable[[], str]) -> None:
        self.scheduler.check_thread()
        nursery = open_nursery()
        with self.cluster.calls.lending_cpu():
            await loops.until(
                self.scheduler, lambda: condition() or (nursery and nursery.is_stopping), waits_for
            )
        if is_aborted():
            raise Aborted

    def get(self, refs: Sequence[Any], timeout: float | None) -> list[Any]:
        for ref in refs:
            check_ref(ref)
        pending, failure_count, failed = deque(ref._object for ref in refs), -1, False

        def is_decided() -> bool:
            nonlocal failure_count, failed
            if failure_count != self.store.failure_count:
                failure_count, failed = self.store.failure_count, any(map(Object.has_failed, pending))
            while pending and not failed and pending[0].is_ready():
                pending.popleft()
            return failed or not pending

        def awaited() -> str:
            return _labels([one for one in pending if not one.is_ready()])

        with self._waiting_for([*pending], len(pending), timeout):
            is_in_time = self.block(is_decided, timeout, awaited)
        if not is_in_time:
            self.cluster.note(f"gives up on {awaited()} after {timeout:g} s")
            raise GetTimeoutError(f"get() timed out after {timeout:g} s")
        process = self.scheduler.current.process
        return [ref._read(process) for ref in refs if not failed or ref._object.has_failed()]

    def wait(
        self, items: list[Any], num_returns: int, timeout: float | None, fetch_local: bool
    ) -> tuple[list[Any], list[Any]]:
        refs: list[Any] = [item._done if isinstance(item, SimulatedGenerator) else item for item in items]
        for ref in refs:
            check_ref(ref)
        tests = [
            item._is_ready if item is not ref else ref._object.is_ready
            for item, ref in zip(items, refs, strict=True)
        ]
        objects = [ref._object for ref in refs]
        with self._waiting_for(objects, num_returns, timeout):
            self.block(
                lambda: sum([test() for test in tests]) >= num_returns,
                timeout,
                lambda: f"{num_returns} of {_labels(objects)}",
            )
        ready = dict.fromkeys([index for index, test in enumerate(tests) if test()][:num_returns])
        self.cluster.note(f"waits, and finds {_labels([objects[i] for i in ready]) or 'nothing'} ready")
        return [items[i] for i in ready], [item for i, item in enumerate(items) if i not in ready]

    async def awaited(self, ref: SimulatedRef) -> Any:
        check_ref(ref)
        # A real `await` does not pause for a value that has arrived, and does for one that is on its way.
        if not ref._was_read or is_aborted():
            self.checkpoint()
            if not ref._object.is_ready() or is_aborted():
                await self.until(ref._object.is_ready, lambda: ref._object.label)
        return ref._read(self.scheduler.current.process)

    def future(self, ref: SimulatedRef) -> Future[Any]:
        check_ref(ref)
        self.scheduler.check_thread()
        future: Future[Any] = Future()
        future.object_ref = ref  # type: ignore[attr-defined]
        process = self.scheduler.current.process

        def fulfil() -> None:
            with contextlib.suppress(InvalidStateError):  # it was cancelled
                try:
                    value = ref._read(process)
                except BaseException as error:
                    future.set_exception(error)
                else:
                    future.set_result(value)

        self.scheduler.add_thread(process, fulfil, ref._object.is_ready).waits_for = lambda: ref._object.label
        return future

    def serializers_changed(self) -> None:
        """The pickler reads them as it goes."""

    # The cluster

    def nodes(self) -> list[dict[str, Any]]:
        return self.cluster.nodes.describe()

    def resources(self, *, only_free: bool) -> dict[str, float]:
        self.checkpoint()
        return self.cluster.nodes.resources(only_free=only_free)

    def _refuse_groups(self, *args: Any) -> NoReturn:
        self.scheduler.refuse("placement groups are not simulated, and one is used")

    create_group = remove_group = find_group = group_table = _refuse_groups

    def current_group(self) -> None:
        return None

    def kv_get(self, namespace: bytes, key: bytes) -> bytes | None:
        self.checkpoint()
        return self._kv.get((namespace, key))

    def kv_keys(self, namespace: bytes, prefix: bytes) -> list[bytes]:
        self.checkpoint()
        return [key for space, key in self._kv if space == namespace and key.startswith(prefix)]

    def kv_put(self, namespace: bytes, key: bytes, value: bytes, overwrite: bool) -> bool:
        existed = self.kv_get(namespace, key) is not None
        if overwrite or not existed:
            self._kv[namespace, key] = value
        return existed

    def kv_delete(self, namespace: bytes, key: bytes, by_prefix: bool) -> int:
        keys = [found for found in self.kv_keys(namespace, key) if by_prefix or found == key]
        for found in keys:
            del self._kv[namespace, found]
        return len(keys)

    def record_metric(self, series: object, numbers: Sequence[float]) -> None:
        """Nothing in a run can read it."""

    def timeline(self) -> NoReturn:
        self.scheduler.refuse("the timeline is not simulated, and is asked for")


def _labels(objects: list[Object]) -> str:
    return ", ".join([one.label for one in objects[:4]] + ["..."] * (len(objects) > 4))
