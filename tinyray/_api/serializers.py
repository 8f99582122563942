"""Custom serializers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tinyray._api import runtime
from tinyray._objects import serialization


def register_serializer(
    cls: type, *, serializer: Callable[[Any], Any], deserializer: Callable[[Any], Any]
) -> None:
    """Send instances of exactly `cls` as `serializer(instance)`. It holds for this process only."""
    serialization.register_serializer(cls, serializer=serializer, deserializer=deserializer)
    _tell_engine()


def deregister_serializer(cls: type) -> None:
    """Pickle instances of `cls` in the usual way again."""
    serialization.deregister_serializer(cls)
    _tell_engine()


def _tell_engine() -> None:
    """At once, since it pickles a call's result without asking."""
    if runtime.active:
        runtime.active.serializers_changed()
