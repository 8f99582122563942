"""Utilities, under the names that `ray.util` gives them."""

from tinyray.util import scheduling_strategies, state

__all__ = ["scheduling_strategies", "state"]
