"""The queue of tasks with the SPREAD strategy."""

from __future__ import annotations

from tinyray._core_worker.lease import Lease
from tinyray._core_worker.task_queue import TaskQueue
from tinyray._core_worker.tasks import Task


class SpreadQueue(TaskQueue):
    """A lease serves one task, so that the GCS chooses a node for each."""

    def pump(self) -> None:
        for lease in [lease for lease in self.leases if lease.is_used and not lease.tasks]:
            lease.close()
        super().pump()

    def _start(self, lease: Lease, task: Task) -> None:
        lease.send([task])
