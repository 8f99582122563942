"""Utilities, under the names that `ray.util` gives them."""

from tinyray._api.actors import list_named_actors
from tinyray._api.context import get_node_ip_address
from tinyray._api.serializers import deregister_serializer, register_serializer
from tinyray.util import metrics, scheduling_strategies, state
from tinyray.util.actor_pool import ActorPool
from tinyray.util.check_serialize import inspect_serializability
from tinyray.util.helpers import as_completed, map_unordered
from tinyray.util.placement_group import (
    get_current_placement_group,
    get_placement_group,
    placement_group,
    placement_group_table,
    remove_placement_group,
)

__all__ = [
    "ActorPool",
    "as_completed",
    "deregister_serializer",
    "get_current_placement_group",
    "get_node_ip_address",
    "get_placement_group",
    "inspect_serializability",
    "list_named_actors",
    "map_unordered",
    "metrics",
    "placement_group",
    "placement_group_table",
    "register_serializer",
    "remove_placement_group",
    "scheduling_strategies",
    "state",
]
