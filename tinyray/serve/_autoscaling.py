"""Decides how many replicas a deployment should have. It does no I/O and reads no clock."""

from __future__ import annotations

import math
import statistics
from collections import deque
from collections.abc import Callable

from tinyray.serve._options import AutoscalingConfig

_REPORT_SECONDS = 3  # after which a router that has not reported is taken to be gone
_AGGREGATES: dict[str, Callable[[list[float]], float]] = {"mean": statistics.fmean, "max": max, "min": min}


class Autoscaler:
    def __init__(self, config: AutoscalingConfig) -> None:
        self._config = config
        self._reports: dict[str, tuple[float, float]] = {}  # by router: when, and the load
        self._samples: deque[tuple[float, float]] = deque()  # when, and the load of all routers
        self._unsampled: dict[str, float] = {}  # by router: its highest load since the last sample
        self._direction = 0
        self._since = 0.0  # when the wanted number last came to lie in that direction

    @property
    def has_new_load(self) -> bool:
        return any(self._unsampled.values())

    def report(self, router: str, load: float, now: float) -> None:
        self._reports[router] = now, load
        self._unsampled[router] = max(load, self._unsampled.get(router, 0))

    def decide(self, current: int, now: float) -> int:
        config = self._config
        latest = self._sample(now)
        if not current:
            self._direction = 0
            return self._wanted(0, latest)
        load = _AGGREGATES[config.aggregation_function]([load for _, load in self._samples])
        least = 1 if latest or current > 1 else 0  # only a single, idle replica is scaled to zero
        wanted = max(self._wanted(current, load), least)
        direction = (wanted > current) - (wanted < current)
        if direction != self._direction:
            self._direction, self._since = direction, now
        delay = config.upscale_delay_s if direction > 0 else config.downscale_delay_s
        if not wanted and config.downscale_to_zero_delay_s is not None:
            delay = config.downscale_to_zero_delay_s
        if now - self._since < delay:
            return current
        self._direction = 0
        return wanted

    def _sample(self, now: float) -> float:
        self._reports = {who: last for who, last in self._reports.items() if now - last[0] < _REPORT_SECONDS}
        load = sum(({who: load for who, (_, load) in self._reports.items()} | self._unsampled).values())
        self._unsampled = {}
        self._samples.append((now, load))
        while now - self._samples[0][0] > self._config.look_back_period_s:
            self._samples.popleft()
        return load

    def _wanted(self, current: int, load: float) -> int:
        config = self._config
        needed = max(math.ceil(round(load / config.target_ongoing_requests, 2)), 1 if load else 0)
        if needed >= current:
            factor = config.upscaling_factor or config.upscale_smoothing_factor or config.smoothing_factor
            wanted = current + math.ceil((needed - current) * factor)
        else:
            factor = config.downscaling_factor or config.downscale_smoothing_factor or config.smoothing_factor
            wanted = current - max(1, math.floor((current - needed) * factor))
        return clamped(config, wanted)


def clamped(config: AutoscalingConfig, count: int) -> int:
    return min(max(count, config.min_replicas), config.max_replicas)
