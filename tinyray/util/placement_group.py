"""Reserves bundles of resources across nodes, all together or not at all."""

from tinyray._api.group_handle import PlacementGroup
from tinyray._api.groups import (
    get_current_placement_group,
    get_placement_group,
    placement_group,
    placement_group_table,
    remove_placement_group,
)

__all__ = [
    "PlacementGroup",
    "get_current_placement_group",
    "get_placement_group",
    "placement_group",
    "placement_group_table",
    "remove_placement_group",
]
