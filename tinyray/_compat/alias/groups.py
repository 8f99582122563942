"""What `ray.util.placement_group` has beyond its public names."""

from __future__ import annotations

from typing import Any

from tinyray._api import groups
from tinyray._model.resources import NODE_ID_LABEL

VALID_PLACEMENT_GROUP_STRATEGIES = set(groups.STRATEGIES)
NODE_ID_LABEL_KEY = NODE_ID_LABEL


def validate_placement_group(
    bundles: Any,
    strategy: str | None = None,
    lifetime: str | None = None,
    _soft_target_node_id: str | None = None,
    bundle_label_selector: Any = None,
    topology_strategy: Any = None,
) -> None:
    groups.read_spec(
        bundles, strategy, lifetime, _soft_target_node_id, bundle_label_selector, topology_strategy
    )


def _validate_bundles(bundles: Any) -> None:
    validate_placement_group(bundles)
