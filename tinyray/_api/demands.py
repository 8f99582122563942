"""The options that say what work needs and where it runs, and what it inherits from its parent."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from tinyray._api import checks, labels, worker
from tinyray._api.environments import check_runtime_env, inherit
from tinyray._api.group_handle import PlacementGroup, current_group
from tinyray._api.strategies import (
    NodeAffinitySchedulingStrategy,
    NodeLabelSchedulingStrategy,
    PlacementGroupSchedulingStrategy,
    SchedulingStrategyT,
)
from tinyray._model.environments import Environment
from tinyray._model.resources import (
    Affinity,
    Demand,
    GroupSlot,
    Shape,
    fits,
    to_amounts,
    to_quantities,
    to_shape,
)

_ACCELERATOR_SHARE = 0.001  # it only has to be there
_GROUP_OPTIONS = ("placement_group", "placement_group_bundle_index", "placement_group_capture_child_tasks")
_SPECIAL_OPTIONS = frozenset(
    ("scheduling_strategy", "label_selector", "runtime_env", "max_memory", *_GROUP_OPTIONS)
)


def _strategy(name: str, value: Any) -> Any:
    problem = f'{name} must be "DEFAULT", "SPREAD" or one of util.scheduling_strategies, not {value!r}'
    if not isinstance(value, SchedulingStrategyT):
        raise TypeError(problem)
    if isinstance(value, str) and value not in ("DEFAULT", "SPREAD"):
        raise ValueError(f"Invalid scheduling_strategy value {value}: {problem}")
    return value


def _group(name: str, value: Any) -> Any:
    if not isinstance(value, PlacementGroup) and value not in ("default", None):
        raise TypeError(f"{name} must be a PlacementGroup, not {value!r}")
    return value


def _max_memory(name: str, value: Any) -> int:
    limit = checks.memory_bytes(name, value)
    return int(limit) if limit < 2**63 else 0


CHECKS: Mapping[str, Callable[[str, Any], Any]] = {
    "num_cpus": checks.quantity,
    "num_gpus": checks.gpus,
    "memory": checks.quantity,
    "max_memory": _max_memory,
    "resources": checks.resources,
    "accelerator_type": checks.text,
    "scheduling_strategy": _strategy,
    "label_selector": labels.check_selector,
    "fallback_strategy": labels.check_fallbacks,
    "placement_group": _group,
    "placement_group_bundle_index": checks.limit,
    "placement_group_capture_child_tasks": checks.flag,
    "runtime_env": check_runtime_env,
}


def check_together(options: Mapping[str, Any]) -> None:
    if "scheduling_strategy" in options and isinstance(options.get("placement_group"), PlacementGroup):
        raise ValueError("placement_group and scheduling_strategy cannot both be set: keep the strategy")


def demand(options: Mapping[str, Any], default_cpus: float) -> Demand:
    quantities = {
        "CPU": options.get("num_cpus", default_cpus),
        "GPU": options.get("num_gpus", 0),
        "memory": options.get("memory", 0),
        **options.get("resources", {}),
    }
    if accelerator := options.get("accelerator_type"):
        quantities[f"accelerator_type:{accelerator}"] = _ACCELERATOR_SHARE
    core = worker.require()
    plain = _plain(tuple(quantities.items()), core.me.job.environment)
    if options.keys().isdisjoint(_SPECIAL_OPTIONS) and not (core.me.terms and core.me.terms.group):
        return plain
    shape, strategy = plain.shape, options.get("scheduling_strategy")
    affinity = None
    if isinstance(strategy, NodeAffinitySchedulingStrategy):
        waits = not (strategy._spill_on_unavailable or strategy._fail_on_unavailable)
        affinity = Affinity(strategy.node_id, strategy.soft, waits)
    hard, soft = (
        (strategy.hard, strategy.soft) if isinstance(strategy, NodeLabelSchedulingStrategy) else ((), ())
    )
    selectors = tuple(
        hard + labels.selector("label_selector", choice.get("label_selector", {}))
        for choice in (options, *options.get("fallback_strategy", ()))
    )
    return Demand(
        shape,
        affinity,
        group=_slot(options, shape, is_plain_actor=not default_cpus and "num_cpus" not in options),
        spread=strategy == "SPREAD",
        selectors=selectors if selectors[0] else (),
        preferred=soft,
        environment=inherit(plain.environment, options.get("runtime_env")),
        max_memory=options.get("max_memory", 0),
    )


@functools.lru_cache(maxsize=256)  # many programs call `.options()` for each task
def _plain(quantities: tuple[tuple[str, float], ...], environment: Environment | None) -> Demand:
    checks.gpus("num_gpus", dict(quantities)["GPU"])
    return Demand(to_shape(dict(quantities)), environment=environment)


def _slot(options: Mapping[str, Any], shape: Shape, *, is_plain_actor: bool) -> GroupSlot | None:
    strategy = options.get("scheduling_strategy")
    if isinstance(strategy, PlacementGroupSchedulingStrategy):
        options = vars(strategy)
    elif strategy is not None:
        return None
    group, index, captures = (
        options.get(name, default)
        for name, default in zip(_GROUP_OPTIONS, ("default", -1, None), strict=True)
    )
    if strategy is None and (group != "default" or index != -1 or captures):
        text = "the placement_group options are deprecated: use PlacementGroupSchedulingStrategy"
        warnings.warn(text, DeprecationWarning, stacklevel=5)
    if captures is None:
        terms = worker.require().me.terms
        captures = terms and terms.group and terms.group.captures
    if _group("placement_group", group) == "default":
        group = current_group() if captures else None
    checks.limit("placement_group_bundle_index", index)
    if group is None or group.is_empty:
        if index != -1:
            raise ValueError("without a placement group, the bundle index must be -1")
        return None
    if index >= group.bundle_count:
        raise ValueError(
            f"the group's last bundle is number {group.bundle_count - 1}, so index {index} is invalid"
        )
    slot = GroupSlot(group.id.hex(), index, bool(captures))
    bundles = [bundle for i, bundle in enumerate(group.bundle_specs) if slot.allows(i)]
    if not any(fits(shape, to_amounts(bundle)) for bundle in bundles):
        raise ValueError(f"each of the bundles {bundles} is too small: {to_quantities(shape)} cannot fit")
    if is_plain_actor and all(bundle.get("CPU", 0) < 1 for bundle in group.bundle_specs):  # as Ray has it
        raise ValueError(
            f"an actor with no num_cpus takes 1 CPU to start, which cannot fit in the bundles {bundles}"
        )
    return slot
