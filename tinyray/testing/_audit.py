"""Names whatever is left on a cluster after a job has ended. Detached actors may keep what they hold."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator

from tinyray._model.resources import UNIT
from tinyray._node.embedded import EmbeddedCluster
from tinyray._objects.allocator import whole_pages
from tinyray._process import keeper, procfs
from tinyray._process.tree import ProcessTree
from tinyray._raylet.raylet import Raylet

_SETTLING_SECONDS = 2.0  # for what is already on its way out


class Audit:
    def __init__(self, cluster: EmbeddedCluster, tree: ProcessTree) -> None:
        self._cluster = cluster
        self._tree = tree
        self._spared_before = self._spared()

    def leaks(self, *, is_up: bool) -> list[str]:
        give_up = time.monotonic() + _SETTLING_SECONDS
        while True:
            found = self._cluster.loop.run(self._in_tables) if is_up else []
            found += [_describe(pid) for pid in self._spared() if pid not in self._spared_before]
            if not found or time.monotonic() > give_up:
                return found
            time.sleep(0.01)

    def _spared(self) -> list[int]:
        """The spawner ends every other stray before it reports its worker gone."""
        return [pid for pid in self._tree.adopted() if keeper.is_spared(pid)]

    async def _in_tables(self) -> list[str]:
        gcs = self._cluster.gcs
        actors = [actor.spec for actor in gcs.actors.living.values()]
        detached = {spec.job_id for spec in actors if spec.detached}
        found = [
            f"job {job_id} of the driver with pid {job.info.driver.pid}"
            for job_id, job in gcs.jobs.running.items()
            if job_id not in detached
        ]
        found += [f"actor {spec.class_name} {spec.id}" for spec in actors if spec.job_id not in detached]
        groups = [group.view.spec for group in gcs.groups.living.values()]
        found += [
            f"placement group {spec.id}" for spec in groups if spec.owners and spec.owners[0] not in detached
        ]
        for node_id, part in self._cluster.raylets.items():
            if not part.ended.is_set():
                leaks = *_work_on(part.value, detached), *_objects_on(part.value, detached)
                found += [f"{leak}, on node {node_id}" for leak in leaks]
        return found


def _work_on(raylet: Raylet, detached: set[str]) -> Iterator[str]:
    for worker in raylet.pool.workers.values():
        if worker.job.id not in detached:
            yield f"process {worker.peer.pid if worker.peer else '(starting)'}: a {worker.state} worker"
    table = raylet.scheduler.table
    taken = Counter(table.ledger.total)
    taken.subtract(table.ledger.available)
    for lease in (*table.waiting.values(), *table.active.values()):
        if lease.job.id not in detached:
            shape = {name: amount / UNIT for name, amount in lease.request.demand.shape}
            yield f"lease {lease.request.lease_id} for {shape}, {lease.state}"
        elif (held := lease.allocation) and held.ledger is table.ledger:
            taken.subtract({name: n for name, n in held.shape if name != "CPU" or not held.cpu_is_lent})
    for group in table.bundles.values():
        for bundle in group.values():
            taken.subtract(bundle.total)
    for name, amount in taken.items():
        if amount:
            yield f"resource {name}: {abs(amount) / UNIT:g} {'not returned' if amount > 0 else 'too many'}"


def _objects_on(raylet: Raylet, detached: set[str]) -> Iterator[str]:
    store = raylet.objects.store
    keepers = {worker.id for worker in raylet.pool.workers.values() if worker.job.id in detached}
    kept = {block for block in store.blocks.values() if block.stored.owner.job_id in detached}
    kept.update(block for client in keepers for block in store.pins.get(client, {}).values())
    pinned = [block for pins in store.pins.values() for block in pins.values()]
    known = dict.fromkeys([*store.blocks.values(), *pinned])
    for block in known:
        if block not in kept:
            yield f"object {block.stored.key.hex()} of {block.size:,} bytes"
    if lost := store.allocator.used - sum(whole_pages(block.size) for block in known):
        yield f"object memory: {lost:,} bytes that belong to no object"


def _describe(pid: int) -> str:
    return f"process {pid}: {' '.join(procfs.command_line(pid))}"
