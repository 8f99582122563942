"""The `Runtime` that tinyray's own clusters provide. It keeps nothing: each call finds its core worker."""

from __future__ import annotations

import logging
import os
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any, cast

from tinyray._api import options as opts
from tinyray._api import worker
from tinyray._api.demands import demand
from tinyray._api.described import _Class, _Function
from tinyray._api.environments import pickle_code
from tinyray._api.group_handle import PlacementGroup, PlacementGroupID, bundles_of, current_group
from tinyray._api.handles import ActorHandle, Interface, check_group
from tinyray._api.libraries import needed_by
from tinyray._api.runtime import Nursery, TaskRoute, Whereabouts
from tinyray._api.runtime_context import RuntimeContext, own_gpu_ids
from tinyray._api.state import trace_of
from tinyray._core_worker.core_worker import CoreWorker
from tinyray._core_worker.generator import ObjectRefGenerator
from tinyray._core_worker.nursery import NurseryBlock
from tinyray._core_worker.ref import ObjectRef, Ref
from tinyray._core_worker.task import Code, Plan
from tinyray._model.groups import GroupSpec, GroupView
from tinyray._model.ids import new_id
from tinyray._model.resources import to_quantities
from tinyray._model.series import Series
from tinyray._model.specs import ActorSpec, ActorState
from tinyray._objects.serialization import dump_code
from tinyray._observe.listing import DEFAULT_SECONDS, read_list
from tinyray._wire import messages as m
from tinyray._wire.addresses import LOOPBACK, parse_address

_DEFAULT_RETRIES = 3
_ASYNC_CONCURRENCY = 1000
_HUGE_CODE_BYTES = 10**7

logger = logging.getLogger("tinyray")


class NativeRuntime:
    ref_types: tuple[type, ...] = (ObjectRef,)

    def whereabouts(self) -> Whereabouts:
        core = worker.require()
        return Whereabouts(core.directory.gcs_address, core.me.node.ref.id)

    def context(self) -> RuntimeContext:
        return RuntimeContext()

    def gpu_ids(self) -> list[Any]:
        return own_gpu_ids()

    def node_ip_address(self) -> str:
        try:
            return parse_address(worker.require().me.peer.address).host
        except ValueError:
            return LOOPBACK

    # Tasks and actors

    def task_route(self, function: _Function, options: opts.Options) -> TaskRoute:
        core = worker.require()
        code = self._exported(core, function, function.function, "the function")
        defaults = opts.for_code(function.function)
        spec = opts.call_spec(defaults | options, function.module, function.name, code.digest)
        plan = Plan(spec, options.get("max_retries", _default_retries(core)), code)
        return core.task_route(plan, demand(options, default_cpus=1))

    def create_actor(
        self, described: _Class, options: opts.Options, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> ActorHandle[Any]:
        core = worker.require()
        core.me.check_running()
        spec = self._actor_spec(core, described, options)
        return ActorHandle(core.create_actor(spec, args, kwargs), spec.interface)

    def _actor_spec(self, core: CoreWorker, described: _Class, options: opts.Options) -> ActorSpec:
        interface, backend, concurrency = actor_interface(described, options)
        names_a_resource = "num_gpus" in options or any(map(options.get, ("resources", "accelerator_type")))
        code = self._exported(core, described, described.cls, "the class")
        detached = options["lifetime"] == "detached" if "lifetime" in options else core.me.job.detaches_actors
        return ActorSpec(
            id=new_id(core.random),
            class_name=described.name,
            code=code.pickled,
            interface=self._pickle_code(interface, f"the options of {described.name}"),
            owner=core.me.peer,
            demand=demand(options, default_cpus=int(names_a_resource)).replace(libraries=code.libraries),
            namespace=options.get("namespace", core.me.job.namespace),
            name=options.get("name"),
            detached=detached,
            max_restarts=min(options.get("max_restarts", 0), sys.maxsize),
            max_concurrency=concurrency,
            async_backend=backend,
            concurrency_groups=tuple(options.get("concurrency_groups", {}).items()),
        )

    def _exported(self, core: CoreWorker, described: _Function | _Class, code: object, kind: str) -> Code:
        """Code is pickled once a session."""
        if (known := described._exported) is None or known[0] != core.me.peer.id:
            pickled = self._pickle_code(code, f"{kind} {described.name}")
            if len(pickled) > _HUGE_CODE_BYTES:
                logger.warning(
                    "%s %s is %d MB with the globals and enclosing variables that it uses, and each worker "
                    "gets a copy: put() what is large, and pass the ref as an argument",
                    kind,
                    described.name,
                    len(pickled) // 10**6,
                )
            known = described._exported = core.me.peer.id, Code(pickled, needed_by(pickled))
        return cast(Code, known[1])

    def _pickle_code(self, code: object, name: str) -> bytes:
        return pickle_code(code, name, dump_code)

    def find_actor(self, name: str, namespace: str | None, *, must_stay: bool) -> ActorHandle[Any] | None:
        core = worker.require()
        found = core.find_actor(namespace or core.me.job.namespace, name, must_stay=must_stay)
        return ActorHandle(found[0], found[1].interface) if found else None

    def named_actors(self, all_namespaces: bool) -> list[Any]:
        core = worker.require()
        rows = read_list(
            core.directory.gcs_address, "actors", [("name", "!=", "")], sys.maxsize, DEFAULT_SECONDS
        )
        named = [
            {"name": row["name"], "namespace": row["ray_namespace"]}
            for row in rows
            if row["state"] not in (ActorState.EXITING, ActorState.DEAD)
        ]
        ours = [actor["name"] for actor in named if actor["namespace"] == core.me.job.namespace]
        return named if all_namespaces else ours

    def kill(self, actor: Any, no_restart: bool, force: bool, timeout: float | None, wait: bool) -> None:
        core: CoreWorker = actor._actor_ref._worker
        grace = 0 if force else core.me.settings.kill_timeout if timeout is None else timeout
        core.kill(actor._actor_ref, grace, final=no_restart, wait=wait)

    def exit_actor(self) -> None:
        me = worker.require().me
        if me.actor and me.ask_to_exit:
            me.ask_to_exit()
            sys.exit(0)

    def cancel(self, ref: Ref, force: bool, recursive: bool) -> None:
        _worker_of((ref,)).cancel(ref, force, recursive)

    def nursery(self, timeout: float | None) -> Nursery:
        return NurseryBlock(worker.require, timeout)

    # Objects

    def put(self, value: object) -> Ref:
        core = worker.require()
        core.me.check_running()
        return core.values.put(value)

    def get(self, refs: Sequence[Ref], timeout: float | None) -> list[Any]:
        return _worker_of(refs).get(refs, timeout)

    def wait(
        self, items: list[Any], num_returns: int, timeout: float | None, fetch_local: bool
    ) -> tuple[list[Any], list[Any]]:
        refs = [item._next_ref() if isinstance(item, ObjectRefGenerator) else item for item in items]
        item_of = dict(zip(refs, items, strict=True))
        ready, rest = _worker_of(refs).wait(refs, num_returns, timeout)
        return [item_of[ref] for ref in ready], [item_of[ref] for ref in rest]

    def serializers_changed(self) -> None:
        """The pickler reads them as it goes."""

    # The cluster

    def nodes(self) -> list[dict[str, Any]]:
        return [
            {
                "NodeID": node.info.ref.id,
                "Alive": node.alive,
                "alive": node.alive,
                "NodeManagerAddress": node.info.ip,
                "NodeManagerHostname": node.info.hostname,
                "NodeName": node.info.ip,
                "Labels": node.info.labels,
                "Resources": to_quantities(node.info.resources) if node.alive else {},
            }
            for node in worker.require().request(m.ListNodes(fresh_load=False))
        ]

    def resources(self, *, only_free: bool) -> dict[str, float]:
        total: Counter[str] = Counter()
        for node in worker.require().request(m.ListNodes(fresh_load=only_free)):
            if node.alive:
                total.update(+Counter(node.load.available if only_free else node.info.resources))
        return to_quantities(dict(total))

    def create_group(self, spec: GroupSpec, arguments: dict[str, Any]) -> PlacementGroup:
        core = worker.require()
        job = core.me.job
        owners = () if arguments["lifetime"] else (job.id, job.origin)
        spec = spec.replace(id=new_id(core.random), namespace=job.namespace, owners=owners)
        core.request(m.CreateGroup(spec))
        return _group_handle(spec)

    def remove_group(self, group: PlacementGroup) -> None:
        worker.require().request(m.RemoveGroup(group.id.hex()))

    def find_group(self, name: str) -> PlacementGroup | None:
        core = worker.require()
        view = core.request(m.FindGroup(core.me.job.namespace, name))
        return _group_handle(view.spec) if view else None

    def current_group(self) -> PlacementGroup | None:
        return current_group()

    def group_table(self, group: PlacementGroup | None) -> dict[str, Any]:
        core = worker.require()
        if group is None:
            return {view.spec.id: _describe_group(view) for view in core.request(m.ListGroups())}
        view = core.request(m.GetGroup(group.id.hex()))
        return _describe_group(view) if view else {}

    def kv_get(self, namespace: bytes, key: bytes) -> bytes | None:
        return worker.require().request(m.KvGet(namespace, key))

    def kv_keys(self, namespace: bytes, prefix: bytes) -> list[bytes]:
        return list(worker.require().request(m.KvKeys(namespace, prefix)))

    def kv_put(self, namespace: bytes, key: bytes, value: bytes, overwrite: bool) -> bool:
        core = worker.require()
        return bool(core.request(m.KvPut(new_id(core.random), namespace, key, value, overwrite)))

    def kv_delete(self, namespace: bytes, key: bytes, by_prefix: bool) -> int:
        core = worker.require()
        return core.request(m.KvDelete(new_id(core.random), namespace, key, by_prefix))

    def record_metric(self, series: Series, numbers: Sequence[float]) -> None:
        worker.require().record_metric(series, numbers)

    def timeline(self) -> list[dict[str, Any]]:
        return trace_of(worker.require().directory.gcs_address)


class LocalRuntime(NativeRuntime):
    """Its workers are threads. They run the user's own functions and classes, and not copies."""

    def _pickle_code(self, code: object, name: str) -> bytes:
        from tinyray._node.local.sharing import share

        return pickle_code(code, name, share)


def actor_interface(described: _Class, options: opts.Options) -> tuple[Interface, Any, int]:
    """It comes with the actor's async backend, if it has one, and its concurrency."""
    backend = options.get("async_backend", "asyncio" if described.is_async else None)
    concurrency = options.get("max_concurrency", _ASYNC_CONCURRENCY if backend else 1)
    inherited = {"max_task_retries": options.get("max_task_retries", 0)}
    methods = {name: (parameters, inherited | own) for name, (parameters, own) in described.methods.items()}
    groups = options.get("concurrency_groups", {})
    for name, (_, own) in methods.items():
        check_group(f"{described.name}.{name}", own.get("concurrency_group", ""), groups)
    is_concurrent = concurrency > 1 or backend is not None
    in_order = not options.get("allow_out_of_order_execution", is_concurrent)
    if in_order and is_concurrent:
        raise ValueError(
            f"{'async' if backend else 'multi-threaded'} actors cannot run their calls in order: "
            "leave allow_out_of_order_execution unset, or set it to True"
        )
    interface = Interface(
        described.name,
        in_order,
        methods,
        described.module,
        tuple(groups),
        options.get("max_pending_calls", 0),
        (("", concurrency), *groups.items()) if groups else (),
    )
    return interface, backend, concurrency


def _worker_of(refs: Sequence[Ref]) -> CoreWorker:
    core = worker.require()
    core.values.check_refs(refs)
    return core


def _default_retries(core: CoreWorker) -> int:
    given = core.me.job.is_aliased and os.environ.get("RAY_TASK_MAX_RETRIES")
    try:
        return int(given) if given else _DEFAULT_RETRIES
    except ValueError:
        raise ValueError(f"RAY_TASK_MAX_RETRIES must be a whole number, not {given!r}") from None


def _group_handle(spec: GroupSpec) -> PlacementGroup:
    return PlacementGroup(PlacementGroupID.from_hex(spec.id), bundles_of(spec))


def _describe_group(view: GroupView) -> dict[str, Any]:
    waiting = "NO_RESOURCES" if view.is_feasible else "INFEASIBLE"
    return {
        "placement_group_id": view.spec.id,
        "name": view.spec.name,
        "bundles": dict(enumerate(bundles_of(view.spec))),
        "bundles_to_node_id": dict(enumerate(view.nodes)),
        "strategy": view.spec.strategy,
        "state": view.state,
        "stats": {
            "end_to_end_creation_latency_ms": view.seconds * 1000,
            "scheduling_attempt": max(1, view.attempts),
            "scheduling_state": {"CREATED": "FINISHED", "REMOVED": "REMOVED"}.get(view.state, waiting),
        },
    }
