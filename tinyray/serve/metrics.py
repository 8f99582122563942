"""`tinyray.util.metrics`, with tags that say which application, deployment and replica a value came from.

A tag key named "route" is filled in too, with the route prefix of the current request.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tinyray.serve._context import current_replica, current_request
from tinyray.util import metrics as _metrics

__all__ = ["Counter", "Gauge", "Histogram"]

_OWN_KEYS = ("deployment", "replica", "application")


def _keys(given: Any) -> Any:
    if not isinstance(given, tuple | list | None):
        return given  # for the base class to refuse
    if taken := [key for key in given or () if key in _OWN_KEYS]:
        raise ValueError(f"Serve adds the tag {taken[0]!r} by itself: leave it out of tag_keys")
    return (*(given or ()), *_OWN_KEYS)


def _tags(metric: _metrics.Metric, given: Mapping[str, str] | None) -> dict[str, str]:
    replica, request, info = current_replica(), current_request.get(), metric.info
    values = (replica.deployment, replica.replica_tag, replica.app_name) if replica else ("", "", "")
    tags = dict(zip(_OWN_KEYS, values, strict=True))
    if "route" in info["tag_keys"] and "route" not in info["default_tags"]:
        tags["route"] = request.route if request else ""
    return {**tags, **(given or {})}


class Counter(_metrics.Counter):
    def __init__(self, name: str, description: str = "", tag_keys: Sequence[str] | None = None) -> None:
        super().__init__(name, description, _keys(tag_keys))

    def inc(self, value: float = 1.0, tags: Mapping[str, str] | None = None) -> None:
        super().inc(value, _tags(self, tags))


class Gauge(_metrics.Gauge):
    def __init__(self, name: str, description: str = "", tag_keys: Sequence[str] | None = None) -> None:
        super().__init__(name, description, _keys(tag_keys))

    def set(self, value: float | None, tags: Mapping[str, str] | None = None) -> None:
        super().set(value, _tags(self, tags))


class Histogram(_metrics.Histogram):
    def __init__(
        self,
        name: str,
        description: str = "",
        boundaries: Sequence[float] | None = None,
        tag_keys: Sequence[str] | None = None,
    ) -> None:
        super().__init__(name, description, boundaries, _keys(tag_keys))

    def observe_many(self, values: Iterable[float], tags: Mapping[str, str] | None = None) -> None:
        super().observe_many(values, _tags(self, tags))
