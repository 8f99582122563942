"""Values for the `scheduling_strategy` option."""

from tinyray._api.strategies import NodeAffinitySchedulingStrategy

__all__ = ["NodeAffinitySchedulingStrategy"]
