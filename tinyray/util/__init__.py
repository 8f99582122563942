"""Utilities, under the names that `ray.util` gives them."""

from tinyray._objects.serialization import deregister_serializer, register_serializer
from tinyray.util import scheduling_strategies, state

__all__ = ["deregister_serializer", "register_serializer", "scheduling_strategies", "state"]
