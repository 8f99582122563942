"""Warns a driver of work that waits for resources which no task's end will free."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterator

import trio

from tinyray._observe import why
from tinyray._observe.shortage import allowed_nodes, demand_key, explain_group, lacking, shortage
from tinyray._observe.survey import Survey, take_survey
from tinyray._observe.views import nodes
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory
from tinyray._wire.messages import Row
from tinyray.exceptions import RayError

WAIT_SECONDS = 10.0

_CHECKS = 5  # in `WAIT_SECONDS`
_ANSWER_SECONDS = 3
_TASKS_OF_EACH_PROCESS = 1000
_MOST_WARNINGS = 20
_IDLE_SHARE = 20  # a pause is this many times as long as the check, which is slow on a large cluster
_EXPLAINED_FROM = tuple(topic for topic in why.TOPICS if topic != "objects")  # those are slow to find


async def warn_of_starvation(directory: Directory, job_id: str, warn: Callable[[str], None]) -> None:
    """Once for each kind of demand. While nothing waits, this costs a question to the GCS now and then."""
    since: dict[str, float] = {}
    warned: set[Hashable] = set()
    while len(warned) < _MOST_WARNINGS:
        start = trio.current_time()
        with contextlib.suppress(OSError, RayError):
            starved = await _find_starved(directory, job_id)
            since = {id_: since.get(id_, start) for id_ in starved}
            for id_, work in starved.items():
                if start - since[id_] >= WAIT_SECONDS and _demand(work) not in warned:
                    warned.add(_demand(work))
                    warn(await _explain(directory.gcs_address, job_id, work))
        await trio.sleep(max(WAIT_SECONDS / _CHECKS, _IDLE_SHARE * min(1, trio.current_time() - start)))


async def _find_starved(directory: Directory, job_id: str) -> dict[str, Row]:
    views = [view for view in await directory.call_gcs(m.ListNodes(False)) if view.alive]
    if all(view.load.available == view.info.resources and not view.load.waiting for view in views):
        return {}
    if not any(view.load.waiting for view in views):
        groups = await directory.call_gcs(m.ListGroups())
        if all(group.state != "PENDING" for group in groups):
            return {}
    found = await take_survey(directory.gcs_address, ("internals", "placement_groups"), _ANSWER_SECONDS)
    return dict(_starved(found, job_id))


def _starved(survey: Survey, job_id: str) -> Iterator[tuple[str, Row]]:
    """Lease requests and placement groups, by id. What no node could ever hold gets another warning."""
    groups = {group["placement_group_id"]: group for group in survey.gcs["placement_groups"]}
    totals: dict[tuple[str, str | None], Counter[str]] = {}  # by node and group
    held: dict[tuple[str, str | None], Counter[str]] = {}
    all_nodes = nodes(survey)
    for node in all_nodes:
        totals[node["node_id"], None] = Counter(node["resources_total"])
    for group_id, group in groups.items():
        for bundle in group["bundles"] if group["state"] != "REMOVED" else ():
            totals.setdefault((bundle["node_id"], group_id), Counter()).update(bundle["unit_resources"])
            held.setdefault((bundle["node_id"], None), Counter()).update(bundle["unit_resources"])
    for node_id, report in survey.raylets.items():
        for worker in report["workers"]:
            if worker["actor_id"]:
                held.setdefault((node_id, worker["placement_group_id"]), Counter()).update(
                    worker["resources"]
                )

    def is_starved(needs: dict[str, float], places: list[tuple[str, str | None]]) -> bool:
        able = [place for place in places if not lacking(needs, totals.get(place, {}))]
        return bool(able) and all(lacking(needs, _remaining(totals[p], held.get(p, Counter()))) for p in able)

    verdicts: dict[Hashable, bool] = {}
    for report in survey.raylets.values():
        for lease in report["internals"]["leases"]:
            if lease["state"] == "WAITING" and lease["job_id"] == job_id:
                if (demand := _demand(lease)) not in verdicts:
                    places = [
                        (n["node_id"], lease["placement_group_id"]) for n in allowed_nodes(lease, all_nodes)
                    ]
                    verdicts[demand] = is_starved(lease["required_resources"], places)
                if verdicts[demand]:
                    yield lease["lease_id"], lease
    everywhere = [(node["node_id"], None) for node in all_nodes if node["state"] == "ALIVE"]
    left: Counter[str] = Counter()
    for place in everywhere:
        left.update(_remaining(totals[place], held.get(place, Counter())))
    for group_id, group in groups.items():
        if group["state"] == "PENDING" and group["is_feasible"] and group["creator_job_id"] == job_id:
            bundles = [bundle["unit_resources"] for bundle in group["bundles"]]
            whole = sum(map(Counter, bundles), Counter[str]())
            if lacking(whole, left) or any(is_starved(needs, list(everywhere)) for needs in bundles):
                yield group_id, group | {"required_resources": bundles}


def _remaining(total: Counter[str], held: Counter[str]) -> dict[str, float]:
    return {name: round(amount - held[name], 4) for name, amount in total.items()}


def _demand(work: Row) -> Hashable:
    is_group = "bundles" in work
    return repr(work["required_resources"]) if is_group else demand_key(work)


async def _explain(address: str, job_id: str, work: Row) -> str:
    found = await take_survey(address, _EXPLAINED_FROM, _ANSWER_SECONDS, _TASKS_OF_EACH_PROCESS)
    explainer = why.Explainer(found)
    if "bundles" in work:
        text = explain_group(work, explainer.rows)
    elif work["actor_id"] in explainer.rows["actor"]:
        text = explainer.describe("actor", work["actor_id"])
    else:
        tasks = (
            task
            for task in explainer.rows["task"].values()
            if (task["state"], task["job_id"], task["actor_id"]) == ("PENDING_NODE_ASSIGNMENT", job_id, None)
        )
        task = next((task for task in tasks if _demand(task) == _demand(work)), None)
        text = (
            explainer.describe("task", task["task_id"])
            if task
            else f"A task {shortage(work, explainer.rows)}"
        )
    return (
        f"{text} It has waited for {WAIT_SECONDS:g} s. Actors and groups keep their resources until they end."
    )
