"""Counters, gauges and histograms of your own. The dashboard serves them at `/metrics`."""

from __future__ import annotations

import bisect
import itertools
import math
import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

from tinyray._api import checks, runtime
from tinyray._model.series import Series

__all__ = ["Counter", "Gauge", "Histogram", "Metric"]

_NAME = r"(?a)(?!tinyray_)[a-zA-Z_:][\w:]*"
_TAG_KEY = r"(?a)(?!__|le$)[a-zA-Z_]\w*"


class Metric:
    """The base of the three kinds.

    It can be pickled. Without a session, values are checked and then dropped.
    """

    _kind: ClassVar[Literal["counter", "gauge", "histogram"]]
    _boundaries: tuple[float, ...] = ()

    def __init__(self, name: str, description: str = "", tag_keys: Sequence[str] | None = None) -> None:
        if not re.fullmatch(_NAME, checks.text("name", name)):
            rule = "letters, digits, _ and :, and starts with neither a digit nor tinyray_"
            raise ValueError(f"a metric's name has only {rule}, unlike {name!r}")
        if not isinstance(description, str):
            raise TypeError(f"description must be a string, not {description!r}")
        if not isinstance(tag_keys, tuple | list | None):
            raise TypeError(f'tag_keys must be a tuple such as ("route",), not {tag_keys!r}')
        for key in tag_keys or ():
            if not re.fullmatch(_TAG_KEY, checks.text("a tag key", key)):
                raise ValueError(f"{key!r} cannot be a tag key: Prometheus reserves or refuses it")
        self._name, self._description = name, description
        self._tag_keys = tuple(tag_keys or ())
        self._default_tags: dict[str, str] = {}

    def set_default_tags(self, default_tags: Mapping[str, str]) -> Self:
        self._default_tags = self._checked(default_tags)
        return self

    @property
    def info(self) -> dict[str, Any]:
        names = {"name": self._name, "description": self._description}
        return {**names, "tag_keys": self._tag_keys, "default_tags": dict(self._default_tags)}

    def _checked(self, tags: Mapping[str, str]) -> dict[str, str]:
        if not isinstance(tags, Mapping):
            raise TypeError(f"tags must be a dict, not {tags!r}")
        for key, value in tags.items():
            if key not in self._tag_keys:
                raise ValueError(f"{key!r} is not among the tag keys of {self._name}: {self._tag_keys}")
            if not isinstance(value, str):
                raise TypeError(f"the value of tag {key!r} must be a string, not {value!r}")
        return dict(tags)

    def _record(self, values: Sequence[float], tags: Mapping[str, str] | None) -> None:
        all_tags = self._default_tags if tags is None else self._default_tags | self._checked(tags)
        if missing := [key for key in self._tag_keys if key not in all_tags]:
            raise ValueError(f"metric {self._name} is missing a value for tag {', '.join(missing)}")
        if engine := runtime.running():
            pairs = tuple(sorted(all_tags.items()))
            series = Series(self._name, self._kind, self._description, self._boundaries, pairs)
            engine.record_metric(series, values)


class Counter(Metric):
    """A total over all processes, which only goes up."""

    _kind = "counter"

    def inc(self, value: float = 1.0, tags: Mapping[str, str] | None = None) -> None:
        if not 0 < _real("value", value) < math.inf:
            raise ValueError(f"a counter goes up by a finite amount above 0, not by {value!r}")
        self._record((float(value),), tags)


class Gauge(Metric):
    """The latest value that any process has set."""

    _kind = "gauge"

    def set(self, value: float | None, tags: Mapping[str, str] | None = None) -> None:
        if value is not None:
            self._record((_real("value", value),), tags)


class Histogram(Metric):
    """How many values, over all processes, were at most each of `boundaries`."""

    _kind = "histogram"

    def __init__(
        self,
        name: str,
        description: str = "",
        boundaries: Sequence[float] | None = None,
        tag_keys: Sequence[str] | None = None,
    ) -> None:
        super().__init__(name, description, tag_keys)
        bounds = self._boundaries = tuple(
            _real("a boundary", b) for b in (() if boundaries is None else boundaries)
        )
        if not bounds or not all(low < high for low, high in itertools.pairwise((0, *bounds, math.inf))):
            raise ValueError(
                f"boundaries must be rising numbers above 0, such as [0.1, 1], not {boundaries!r}"
            )

    @property
    def info(self) -> dict[str, Any]:
        return super().info | {"boundaries": list(self._boundaries)}

    def observe(self, value: float, tags: Mapping[str, str] | None = None) -> None:
        self.observe_many((value,), tags)

    def observe_many(self, values: Iterable[float], tags: Mapping[str, str] | None = None) -> None:
        """Far cheaper than `observe` for each. It is tinyray's own."""
        buckets: dict[int, list[float]] = {}
        for value in values:
            if not math.isfinite(value if type(value) is float else _real("value", value)):
                raise ValueError(f"a histogram takes finite values, not {value!r}")
            buckets.setdefault(bisect.bisect_left(self._boundaries, value), []).append(value)
        for index, members in buckets.items():
            counts = [0.0] * (len(self._boundaries) + 1)
            counts[index] = float(len(members))
            self._record((*counts, float(sum(members))), tags)


def _real(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return float(value)
