"""Placement groups: making, finding and removing them."""

from __future__ import annotations

import warnings
from typing import Any, cast, get_args

from tinyray._api import checks, labels, runtime
from tinyray._api.group_handle import PlacementGroup, PlacementGroupID  # noqa: F401 (stored pickles name it here)
from tinyray._model.groups import Bundle, GroupSpec, Strategy
from tinyray._model.resources import NODE_ID_LABEL, Shape, to_shape

STRATEGIES = get_args(Strategy)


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
    arguments = dict(locals())
    spec = read_spec(
        bundles, strategy, lifetime, _soft_target_node_id, bundle_label_selector, topology_strategy
    )
    name = "" if name in (None, "") else checks.text("name", name)
    return runtime.get().create_group(spec.replace(name=name), arguments)


def remove_placement_group(placement_group: PlacementGroup) -> None:
    """Kill the group's tasks and actors, and return when they are gone and its resources are free."""
    runtime.get().remove_group(_checked(placement_group))


def get_placement_group(placement_group_name: str) -> PlacementGroup:
    """The group of that name in this job's namespace."""
    if not placement_group_name:
        raise ValueError("get_placement_group() needs a non-empty value for the name")
    name = checks.text("placement_group_name", placement_group_name)
    if group := runtime.get().find_group(name):
        return group
    raise ValueError(f"Failed to look up {name!r}: no placement group in this namespace has that name")


def get_current_placement_group() -> PlacementGroup | None:
    """The group that the calling task or actor runs in."""
    return runtime.get().current_group()


def placement_group_table(placement_group: PlacementGroup | None = None) -> dict[str, Any]:
    """The state of one group, or with no argument that of each by its id."""
    return runtime.get().group_table(None if placement_group is None else _checked(placement_group))


def _checked(group: object) -> PlacementGroup:
    if not isinstance(group, PlacementGroup):
        raise TypeError(f"placement_group must be a PlacementGroup, not {group!r}")
    return group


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
            raise ValueError("give strategy or topology_strategy: they cannot both apply")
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
        raise ValueError(f"give the group's bundles as a list of one or more, not {bundles!r}")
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
        raise TypeError(f"{name} is {bundle!r}, and should be a dict of amounts by resource")
    for key, amount in bundle.items():
        check = checks.gpus if checks.text(f"a key of {name}", key) == "GPU" else checks.quantity
        check(f"{name}[{key!r}]", amount)
    if "object_store_memory" in bundle:
        warnings.warn(
            "object_store_memory in a bundle keeps no room in the store", DeprecationWarning, stacklevel=6
        )
    if shape := to_shape(bundle):
        return shape
    raise ValueError(f"{name} reserves nothing: {bundle!r} is an empty dictionary, or all zeros")
