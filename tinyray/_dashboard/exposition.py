"""A survey as Prometheus metrics."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import Metric
from prometheus_client.utils import floatToGoString

from tinyray._model.series import Series, add_to
from tinyray._model.specs import ActorState
from tinyray._observe import views
from tinyray._observe.survey import Survey

TOPICS = ("nodes", "jobs", "actors", "tasks", "metrics")
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_WORKER_STATES = ("STARTING", "IDLE", "BUSY", "BLOCKED", "EXITING")
_TASK_STATES = ("PENDING_ARGS_AVAIL", "PENDING_NODE_ASSIGNMENT", "SUBMITTED_TO_WORKER", "RUNNING")
_SUFFIXES = {"counter": ("", "_total"), "gauge": ("",), "histogram": ("", "_bucket", "_count", "_sum")}


def render(survey: Survey) -> bytes:
    class Families:
        def collect(self) -> Iterable[Metric]:
            return [*_of_cluster(survey), *_of_users(survey)]

    return generate_latest(Families())  # type: ignore[arg-type, unused-ignore]


def _of_cluster(survey: Survey) -> Iterator[Metric]:
    nodes = views.nodes(survey)
    for kind, states, counts in (
        ("nodes", ("ALIVE", "DEAD"), Counter(node["state"] for node in nodes)),
        ("jobs", ("RUNNING", "STOPPING"), Counter(job["status"] for job in survey.gcs["jobs"])),
        ("workers", _WORKER_STATES, Counter(worker["state"] for worker in views.workers(survey))),
        ("actors", map(str, ActorState), Counter(actor["state"] for actor in survey.gcs["actors"])),
        ("tasks", _TASK_STATES, views.task_states(survey)),
    ):
        yield _gauge(kind, f"How many {kind} are in each state.", [({"state": s}, counts[s]) for s in states])
    alive = [({"node": node["node_id"]}, node) for node in nodes if node["state"] == "ALIVE"]
    for field, text in (("resources_total", "What each node has."), ("resources_available", "What is free.")):
        amounts = [
            (tags | {"resource": name}, node[field].get(name, 0))
            for tags, node in alive
            for name in node["resources_total"]
        ]
        yield _gauge(field, text, amounts)
    waiting = [(tags, sum(shape["count"] for shape in node["waiting"])) for tags, node in alive]
    yield _gauge("waiting", "Tasks and actors that wait for resources.", waiting)
    for field in ("used_bytes", "spilled_bytes", "capacity_bytes", "objects"):
        sizes = [(tags, node["store"][field]) for tags, node in alive if node["store"]]
        yield _gauge(f"store_{field}", "Of each node's object store.", sizes)
    yield _gauge("unanswered", "Processes that are missing from this scrape.", [({}, len(survey.silent))])


def _of_users(survey: Survey) -> Iterator[Metric]:
    """If two metrics of one name disagree, only the first is kept. Both would make the scrape invalid."""
    families: dict[str, tuple[Series, dict[Series, Sequence[float]]]] = {}
    taken: set[str] = set()
    conflicts = 0
    for fields, numbers in survey.gcs["metrics"]:
        series = Series(*fields)
        name = series.name.removesuffix("_total") if series.kind == "counter" else series.name
        names = {name + suffix for suffix in _SUFFIXES[series.kind]}
        if name and taken.isdisjoint(names):
            families[name] = series, {}
            taken |= names
        first, table = families.get(name, (None, {}))
        if first and (first.kind, first.boundaries) == (series.kind, series.boundaries):
            add_to(table, first._replace(tags=series.tags), numbers)
        else:
            conflicts += 1
    for name, (first, table) in families.items():
        family = Metric(name, _encodable(first.description), first.kind)
        for series, numbers in table.items():
            for suffix, extra, value in _samples(series, numbers):
                family.add_sample(name + suffix, _labels(dict(series.tags) | extra), value)
        yield family
    yield _gauge(
        "conflicting_series", "Left out, since another kind of metric has the name.", [({}, conflicts)]
    )


def _samples(series: Series, numbers: Sequence[float]) -> Iterator[tuple[str, dict[str, str], float]]:
    if series.kind != "histogram":
        yield _SUFFIXES[series.kind][-1], {}, numbers[0]
        return
    *counts, total = numbers
    for bound, count in zip((*series.boundaries, "inf"), itertools.accumulate(counts), strict=True):
        yield "_bucket", {"le": floatToGoString(bound)}, count  # type: ignore[no-untyped-call]
    yield "_count", {}, sum(counts)
    yield "_sum", {}, total


def _gauge(name: str, text: str, samples: Iterable[tuple[Mapping[str, Any], float]]) -> Metric:
    family = Metric(f"tinyray_{name}", text, "gauge")
    for labels, value in samples:
        family.add_sample(family.name, _labels(labels), value)
    return family


def _labels(labels: Mapping[str, str]) -> dict[str, str]:
    return {key: _encodable(value) for key, value in labels.items()}


def _encodable(text: str) -> str:
    """A file's name can hold lone surrogates."""
    return text.encode(errors="backslashreplace").decode()
