"""The GCS's tables as rows. It is imported when somebody first asks."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable

from tinyray._gcs.actor import Actor
from tinyray._gcs.actors import Actors
from tinyray._gcs.archive import Archive
from tinyray._gcs.groups import Groups
from tinyray._gcs.jobs import Jobs
from tinyray._gcs.kv import KeyValues
from tinyray._gcs.nodes import Node, Nodes
from tinyray._model.describing import describe_death, describe_demand, describe_events
from tinyray._model.groups import GroupView
from tinyray._model.members import JobInfo
from tinyray._model.resources import to_quantities
from tinyray._model.settings import Settings
from tinyray._wire import messages as m


def report(
    request: m.Inspect,
    settings: Settings,
    nodes: Nodes,
    jobs: Jobs,
    actors: Actors,
    groups: Groups,
    kv: KeyValues,
    archive: Archive,
) -> m.Row:
    readers: dict[str, Callable[[], object]] = {
        "jobs": lambda: _jobs(jobs),
        "actors": lambda: [
            _actor(actor, jobs, actors.killers.get(actor.spec.id))
            for actor in (*actors.living.values(), *reversed(actors.dead.values()))
        ],
        "placement_groups": lambda: [
            _group(view) for view in (*(g.view for g in groups.living.values()), *groups.removed.values())
        ],
        "tasks": lambda: _archived_tasks(archive, request),
        "metrics": lambda: tuple(archive.metrics.items()),
        "events": lambda: describe_events(
            request.limit, actors.living, actors.dead, nodes.all, jobs.running, jobs.ended
        ),
        "internals": lambda: {"settings": vars(settings), "kv": kv.sizes()},
    }
    return {
        "raylets": [node.info.ref for node in nodes.alive()],
        "drivers": [job.info.driver for job in jobs.running.values() if job.info.id == job.info.origin],
        "nodes": [_node(node) for node in nodes.all.values()],
        **{topic: readers[topic]() for topic in request.topics if topic in readers},
    }


def _node(node: Node) -> m.Row:
    info = node.info
    return {
        "node_id": info.ref.id,
        "node_ip": info.ip,
        "node_name": info.hostname,
        "is_head_node": info.is_head,
        "state": "ALIVE" if node.alive else "DEAD",
        "state_message": None if node.alive else node.death_reason,
        "is_draining": node.alive and node.load.is_draining,
        "pid": info.arena.pid,
        "labels": info.labels,
        "resources_total": to_quantities(info.resources),
        "resources_available": to_quantities(node.load.available) if node.alive else {},
        "waiting": [],
        "store": None,
    }


def _jobs(jobs: Jobs) -> list[m.Row]:
    known: list[tuple[JobInfo | None, str]] = [
        (job.info, "STOPPING" if job.stopping else "RUNNING") for job in jobs.running.values()
    ]
    known += [(info, "FINISHED") for info in reversed(jobs.ended.values())]
    return [
        {
            "job_id": info.id,
            "type": "DRIVER",
            "submission_id": info.submission,
            "status": status,
            "driver_pid": info.driver.pid,
            "driver_node_id": info.driver.node.id,
            "driver_id": info.driver.id,
            "ray_namespace": info.namespace,
        }
        for info, status in known
        if info and info.id == info.origin  # the others are those of detached actors
    ]


def _actor(actor: Actor, jobs: Jobs, killer_pid: int | None) -> m.Row:
    spec = actor.spec
    worker = actor.last_worker if actor.state == "DEAD" else actor.worker
    job = jobs.running.get(spec.owner.job_id)
    info = job.info if job else jobs.ended.get(spec.owner.job_id)
    return {
        "actor_id": spec.id,
        "class_name": spec.class_name,
        "state": actor.state.value,
        "job_id": info.origin if info else spec.owner.job_id,
        "name": spec.name or "",
        "node_id": worker and worker.node.id,
        "worker_id": worker and worker.id,
        "pid": worker and worker.pid,
        "ray_namespace": spec.namespace,
        "is_detached": spec.detached,
        "owner_id": spec.owner.id,
        "owner_pid": spec.owner.pid,
        "num_restarts": actor.incarnation,
        "killed_by_pid": killer_pid,
        "death_cause": describe_death(actor.death) if actor.state == "DEAD" else None,
        "restart_cause": describe_death(actor.death) if actor.state != "DEAD" else None,
        **describe_demand(spec.demand),
    }


def _group(view: GroupView) -> m.Row:
    spec = view.spec
    return {
        "placement_group_id": spec.id,
        "name": spec.name,
        "state": view.state,
        "strategy": spec.strategy,
        "creator_job_id": spec.owners[0] if spec.owners else None,
        "is_detached": not spec.owners,
        "is_feasible": view.is_feasible,
        "bundles": [
            {"unit_resources": to_quantities(bundle.shape), "node_id": node or None}
            for bundle, node in zip(spec.bundles, view.nodes, strict=True)
        ],
    }


def _archived_tasks(archive: Archive, request: m.Inspect) -> m.Row:
    rows = (row for row in reversed(archive.tasks.values()) if row["task_id"].startswith(request.prefix))
    kept = list(itertools.islice(rows, request.limit))
    return {
        "rows": kept,
        "omitted": tuple(Counter((r["name"], r["type"], r["state"]) for r in rows).items()),
        "totals": [(*key, count) for key, count in archive.totals.items()],
        # The latest clients to archive may still answer the survey, and must not be counted twice.
        "counted": list(itertools.islice(reversed(archive.counted), 1000)),
    }
