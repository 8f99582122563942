"""Tells code where it is running."""

from tinyray._api.context import get_runtime_context
from tinyray._api.runtime_context import RuntimeContext

__all__ = ["RuntimeContext", "get_runtime_context"]
