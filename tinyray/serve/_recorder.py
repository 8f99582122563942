"""Turns finished requests into access-log lines and metrics, in batches, after their answers have left."""

from __future__ import annotations

import asyncio
import collections
from typing import NamedTuple

from tinyray.serve._logs import Log
from tinyray.util.metrics import Counter, Histogram

_PAUSE_SECONDS = 0.2
_LATENCY_MS = (1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 10_000, 60_000)


class MetricNames(NamedTuple):
    tag_keys: tuple[str, ...]
    requests: str
    errors: str
    latency: str


HTTP = MetricNames(
    ("application", "route", "method", "status_code"),
    "serve_num_http_requests",
    "serve_num_http_error_requests",
    "serve_http_request_latency_ms",
)
DEPLOYMENT = MetricNames(
    ("application", "deployment", "route"),
    "serve_deployment_request_counter",
    "serve_deployment_error_counter",
    "serve_deployment_processing_latency_ms",
)

Line = tuple[str, str, str, str, object]  # the request's id, its route, a verb, its object, and the outcome


class Recorder:
    def __init__(self, log: Log, names: MetricNames) -> None:
        self._log = log
        self._tag_keys = keys = names.tag_keys
        self._requests = Counter(names.requests, "Requests that have ended.", keys)
        self._errors = Counter(names.errors, "Requests that have failed.", keys)
        self._latency = Histogram(names.latency, "Milliseconds that requests took.", _LATENCY_MS, keys)
        self._entries: list[tuple[tuple[str, ...], float, bool, Line | None]] = []

    def add(self, tags: tuple[str, ...], seconds: float, has_failed: bool, line: Line | None) -> None:
        if not self._entries:
            asyncio.get_running_loop().call_later(_PAUSE_SECONDS, self.flush)
        self._entries.append((tags, 1000 * seconds, has_failed, line))

    def flush(self) -> None:
        entries, self._entries = self._entries, []
        if self._log.logs_access:
            lines = [
                (line[0], line[1], f"{line[2]} {line[3]} {line[4]} {ms:.1f}ms")
                for _, ms, _, line in entries
                if line
            ]
            if lines:
                self._log.write_access(lines)
        groups = collections.defaultdict(list)
        for values, ms, has_failed, _ in entries:
            groups[values, has_failed].append(ms)
        for (values, has_failed), durations in groups.items():
            tags = dict(zip(self._tag_keys, values, strict=True))
            self._requests.inc(len(durations), tags)
            if has_failed:
                self._errors.inc(len(durations), tags)
            self._latency.observe_many(durations, tags)
