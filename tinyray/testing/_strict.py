"""For `strict=True`: the work that a test left unfinished, and the errors that it never saw."""

from __future__ import annotations

import textwrap

from tinyray._core_worker.blocking import BlockingClient
from tinyray._core_worker.nursery import Nursery
from tinyray._objects.serialization import load_error
from tinyray.testing._faults.cluster import RelayedCluster


class LooseEnds:
    def __init__(self, client: BlockingClient, cluster: RelayedCluster) -> None:
        self._client = client
        self._cluster = cluster
        with client.guard:  # a nursery that nobody supervises keeps the accounts and aborts nothing
            self._nursery = client.families.root = Nursery(client)

    def find(self) -> list[str]:
        client = self._client
        elsewhere = [] if client.ended else client.loop.run(self._of_other_owners)
        with client.guard:
            if not client.ended:
                client.network.catch_up()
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
            is_ours = worker.job.id == self._client.job.id and not worker.order
            if is_ours and owner and not owner.is_driver and worker.process.claims.read().running:
                found.append(f"unfinished task, which the worker with pid {owner.pid} started")
        return found
