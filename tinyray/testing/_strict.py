"""For `strict=True`: the work that a test left unfinished, and the errors that it never saw."""

from __future__ import annotations

import textwrap

from tinyray._boundary import commit
from tinyray._core_worker.core_worker import CoreWorker
from tinyray._objects.serialization import load_error
from tinyray.testing._faults.cluster import RelayedCluster


class LooseEnds:
    def __init__(self, core: CoreWorker, cluster: RelayedCluster) -> None:
        self._core = core
        self._cluster = cluster
        with commit:  # with no supervisor, a nursery records tasks and errors and aborts nothing
            self._nursery = core.scopes.root = core.scopes.open_nursery()

    def find(self) -> list[str]:
        core = self._core
        elsewhere = [] if core.me.ended else core.loop.run(self._of_other_owners)
        with commit:
            if not core.me.ended:
                core.network.catch_up()
            names = [task.plan.spec.name for task in self._nursery.all_tasks() if not task.cancelled]
            failures = self._nursery.failures
        errors = [textwrap.indent(str(load_error(failure)), "    ").lstrip() for failure in failures]
        return [
            *(f"unfinished task {name}" for name in names),
            *elsewhere,
            *(f"unfetched error: {text}" for text in errors),
        ]

    async def _of_other_owners(self) -> list[str]:
        found = []
        for raylet, worker in self._cluster.workers():
            lease = raylet.scheduler.table.by_worker.get(worker)
            owner = lease.request.holder if lease else None
            is_ours = worker.job.id == self._core.me.job.id and not worker.order
            if is_ours and owner and not owner.is_driver and worker.process.claims.read().running:
                found.append(f"unfinished task, which the worker with pid {owner.pid} started")
        return found
