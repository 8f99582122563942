"""Ends what a new head has no record of.

The rest needs no step of its own: each stored actor and job resumes by repeating its idempotent requests,
and the raylets' answers tell what has happened meanwhile.
"""

from __future__ import annotations

import contextlib

import trio

from tinyray._gcs.actors import Actors
from tinyray._gcs.jobs import Jobs
from tinyray._gcs.nodes import Nodes
from tinyray._model.members import NodeRef
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory, NodeDied


async def reconcile(directory: Directory, nodes: Nodes, jobs: Jobs, actors: Actors) -> None:
    """Return when every stored node has answered, or has been declared dead."""

    async def with_node(node: NodeRef) -> None:
        workers = (actor.worker for actor in actors.living.values())
        adopted = tuple(worker.id for worker in workers if worker and worker.node == node)
        with contextlib.suppress(NodeDied):
            for job_id in await directory.call_node(node, m.Reconcile(nodes.head, adopted)):
                if job_id not in jobs.running:
                    await directory.call_node(node, m.StopJob(job_id))

    async with trio.open_nursery() as nursery:
        for node in nodes.alive():
            nursery.start_soon(with_node, node.info.ref)
