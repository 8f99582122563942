"""Placement groups: making, finding and removing them."""

from __future__ import annotations

import pickle
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast, get_args

from tinyray._api import checks, engines, labels, objects, session
from tinyray._core_worker.ref import ObjectRef, Ref
from tinyray._model.groups import Bundle, GroupSpec, GroupView, Strategy
from tinyray._model.ids import new_id
from tinyray._model.labels import NODE_ID_LABEL
from tinyray._model.payloads import Payload
from tinyray._model.resources import Shape, to_quantities, to_shape
from tinyray._objects.serialization import dump_error
from tinyray._wire import messages as m
from tinyray.exceptions import GetTimeoutError, RaySystemError, TaskPlacementGroupRemoved

if TYPE_CHECKING:
    from tinyray._core_worker.blocking import BlockingClient

STRATEGIES = get_args(Strategy)


@dataclass(frozen=True)
class PlacementGroupID:
    _binary: bytes

    @classmethod
    def from_hex(cls, text: str) -> PlacementGroupID:
        return cls(bytes.fromhex(text))

    @classmethod
    def nil(cls) -> PlacementGroupID:
        return cls(b"")

    def is_nil(self) -> bool:
        return not self._binary

    def binary(self) -> bytes:
        return self._binary

    def hex(self) -> str:
        return self._binary.hex()


class PlacementGroup:
    """A handle on a placement group. It can be passed around, and dropping it removes nothing."""

    def __init__(self, id: PlacementGroupID, bundle_cache: list[dict[str, float]] | None = None) -> None:
        self.id = id
        self.bundle_cache = bundle_cache

    @staticmethod
    def empty() -> PlacementGroup:
        """Stands for no group."""
        return PlacementGroup(PlacementGroupID.nil(), [])

    @property
    def is_empty(self) -> bool:
        return self.id.is_nil()

    @property
    def bundle_specs(self) -> list[dict[str, float]]:
        if self.bundle_cache is None:
            view = session.client().request(m.GetGroup(self.id.hex()))
            if view is None:
                raise ValueError(f"this cluster has no placement group {self.id.hex()}")
            self.bundle_cache = _quantities(view.spec)
        return self.bundle_cache

    @property
    def bundle_count(self) -> int:
        return len(self.bundle_specs)

    def ready(self) -> ObjectRef[PlacementGroup]:
        """A ref to this group, which is ready once every bundle is reserved."""
        if self.is_empty:
            return objects.put(self)
        client = session.client()
        client.check_running()
        ref = client.new_ref()
        client.loop.spawn(_resolve_when_ready, client, ref, self.id.hex(), pickle.dumps(self))
        return ref

    def wait(self, timeout_seconds: float = 30) -> bool:
        """Whether every bundle is reserved within that time. It raises if the group has been removed."""
        checks.number("timeout_seconds", timeout_seconds)
        if placement_group_table(self).get("state") == "CREATED":
            return True
        try:
            objects.get(self.ready(), timeout=timeout_seconds)
        except GetTimeoutError:
            return False
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PlacementGroup) and other.id.hex() == self.id.hex()

    def __hash__(self) -> int:
        return hash(self.id.hex())

    def __repr__(self) -> str:
        return f"PlacementGroup({self.id.hex()})"


async def _resolve_when_ready(client: BlockingClient, ref: Ref, group_id: str, value: bytes) -> None:
    payload: Payload = dump_error(RaySystemError("tinyray was shut down"))
    try:
        is_ready = await client.directory.call_gcs(m.AwaitGroupReady(group_id))
        removed = TaskPlacementGroupRemoved(f"placement group {group_id} does not exist: it has been removed")
        payload = value if is_ready else dump_error(removed)
    finally:
        with client.guard:
            client.results.resolve(ref, payload)


@engines.forwarded("util")
def placement_group(
    bundles: list[dict[str, float]],
    strategy: str | None = None,
    name: str | None = "",
    lifetime: str | None = None,
    _soft_target_node_id: str | None = None,
    bundle_label_selector: list[dict[str, str]] | None = None,
    topology_strategy: dict[str, str] | None = None,
) -> PlacementGroup:
    """Ask for bundles such as `[{"CPU": 2}, {"GPU": 1}]`, all or none. This does not wait for them."""
    spec = read_spec(
        bundles, strategy, lifetime, _soft_target_node_id, bundle_label_selector, topology_strategy
    )
    client = session.client()
    spec = spec.replace(
        id=new_id(client.random),
        namespace=client.job.namespace,
        name="" if name in (None, "") else checks.text("name", name),
        owners=() if lifetime else (client.job.id, client.job.origin),
    )
    client.request(m.CreateGroup(spec))
    return _handle(spec)


@engines.forwarded("util")
def remove_placement_group(placement_group: PlacementGroup) -> None:
    """Kill the group's tasks and actors, and return when they are gone and its resources are free."""
    session.client().request(m.RemoveGroup(_id_of(placement_group)))


@engines.forwarded("util")
def get_placement_group(placement_group_name: str) -> PlacementGroup:
    """The group of that name in this job's namespace."""
    if not placement_group_name:
        raise ValueError("get_placement_group() needs a non-empty value for the name")
    name = checks.text("placement_group_name", placement_group_name)
    client = session.client()
    if view := client.request(m.FindGroup(client.job.namespace, name)):
        return _handle(view.spec)
    raise ValueError(f"Failed to look up placement group {name!r}: this namespace has none of that name")


@engines.forwarded("util")
def get_current_placement_group() -> PlacementGroup | None:
    """The group that the calling task or actor runs in."""
    terms = session.client().terms
    return PlacementGroup(PlacementGroupID.from_hex(terms.group.id)) if terms and terms.group else None


@engines.forwarded("util")
def placement_group_table(placement_group: PlacementGroup | None = None) -> dict[str, Any]:
    """The state of one group, or with no argument that of each by its id."""
    client = session.client()
    if placement_group is None:
        return {view.spec.id: _describe(view) for view in client.request(m.ListGroups())}
    view = client.request(m.GetGroup(_id_of(placement_group)))
    return _describe(view) if view else {}


def _id_of(group: object) -> str:
    if not isinstance(group, PlacementGroup):
        raise TypeError(f"placement_group must be a PlacementGroup, not {group!r}")
    return group.id.hex()


def _handle(spec: GroupSpec) -> PlacementGroup:
    return PlacementGroup(PlacementGroupID.from_hex(spec.id), _quantities(spec))


def _quantities(spec: GroupSpec) -> list[dict[str, float]]:
    return [to_quantities(bundle.shape) for bundle in spec.bundles]


def _describe(view: GroupView) -> dict[str, Any]:
    waiting = "NO_RESOURCES" if view.is_feasible else "INFEASIBLE"
    return {
        "placement_group_id": view.spec.id,
        "name": view.spec.name,
        "bundles": dict(enumerate(_quantities(view.spec))),
        "bundles_to_node_id": dict(enumerate(view.nodes)),
        "strategy": view.spec.strategy,
        "state": view.state,
        "stats": {
            "end_to_end_creation_latency_ms": view.seconds * 1000,
            "scheduling_attempt": max(1, view.attempts),
            "scheduling_state": {"CREATED": "FINISHED", "REMOVED": "REMOVED"}.get(view.state, waiting),
        },
    }


def read_spec(
    bundles: Any, strategy: Any, lifetime: Any, target: Any, selectors: Any, topology: Any
) -> GroupSpec:
    """Check the arguments of `placement_group` that need no cluster."""
    strategy, common_label = _read_strategy(strategy, topology)
    if target and strategy != "STRICT_PACK":
        raise ValueError(f"_soft_target_node_id only works with STRICT_PACK, not with {strategy}")
    if lifetime not in (None, "detached"):
        raise ValueError(f"a placement group's `lifetime` must be None or 'detached', not {lifetime!r}")
    target = checks.node_id("_soft_target_node_id", target) if target else None
    return GroupSpec(
        "", _read_bundles(bundles, selectors), strategy, "", preferred_node=target, common_label=common_label
    )


def _read_strategy(strategy: str | None, topology: Any) -> tuple[Strategy, str | None]:
    """How bundles lie on nodes, and the label that those nodes must have in common."""
    others = {}
    if topology is not None:
        if strategy is not None:
            raise ValueError("strategy and topology_strategy cannot both be specified")
        others = dict(topology) if isinstance(topology, dict) else {"": None}
        strategy = others.pop(NODE_ID_LABEL, None)
        if len(others) > 1 or not all(
            k and isinstance(k, str) and v == "STRICT_PACK" for k, v in others.items()
        ):
            raise ValueError(
                f"topology_strategy must be a dict that gives a strategy to {NODE_ID_LABEL!r}, "
                f"and 'STRICT_PACK' to at most one other label, not {topology!r}"
            )
    if strategy not in (None, *STRATEGIES):
        raise ValueError(
            f"Invalid placement group strategy {strategy!r}: choose from {', '.join(STRATEGIES)}"
        )
    return cast(Strategy, strategy or "PACK"), next(iter(others), None)


def _read_bundles(bundles: Any, selectors: Any) -> tuple[Bundle, ...]:
    if not isinstance(bundles, list):
        raise ValueError(f'bundles must be a list such as [{{"CPU": 1}}], not {bundles!r}')
    if not bundles:
        raise ValueError(f"Bundles must be a non-empty list, not {bundles!r}")
    selectors = [{}] * len(bundles) if selectors is None else selectors
    if not isinstance(selectors, list) or len(selectors) != len(bundles):
        raise ValueError(
            f"Invalid bundle label selector {selectors!r}: bundle_label_selector needs a dict for each bundle"
        )
    try:
        return tuple(
            Bundle(
                _read_shape(f"bundles[{i}]", bundle),
                labels.selector(f"bundle_label_selector[{i}]", selectors[i]),
            )
            for i, bundle in enumerate(bundles)
        )
    except TypeError as error:
        raise ValueError(str(error)) from None


def _read_shape(name: str, bundle: Any) -> Shape:
    if not isinstance(bundle, dict):
        raise TypeError(f"Bundles must be a non-empty list of dicts, and {name} is {bundle!r}")
    for key, amount in bundle.items():
        check = checks.gpus if checks.text(f"a key of {name}", key) == "GPU" else checks.quantity
        check(f"{name}[{key!r}]", amount)
    if "object_store_memory" in bundle:
        warnings.warn(
            "object_store_memory in a bundle keeps no room in the store", DeprecationWarning, stacklevel=6
        )
    if shape := to_shape(bundle):
        return shape
    raise ValueError(f"Bundles cannot be an empty dictionary or hold only zeros, as {name} does: {bundle!r}")
