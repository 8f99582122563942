"""An embedded cluster whose address tells whoever joins it to come within reach of its faults."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tinyray._api.faults.channel import RuleBook
from tinyray._api.faults.injector import Faults
from tinyray._api.faults.relay import FaultyTransport
from tinyray._gcs.gcs import Gcs
from tinyray._model.settings import Settings
from tinyray._node.embedded import EmbeddedCluster
from tinyray._process import syscalls
from tinyray._process.tree import ProcessTree
from tinyray._raylet.raylet import Raylet
from tinyray._raylet.workers import Worker
from tinyray._wire import messages as m
from tinyray._wire.loop import Loop
from tinyray._wire.transport import Transport
from tinyray.exceptions import RaySystemError


class RelayedCluster(EmbeddedCluster):
    address = ""  # until the GCS listens

    def __init__(self, tree: ProcessTree, settings: Settings) -> None:
        super().__init__(tree, settings)
        self.faults = Faults(self)

    def transport(self, loop: Loop) -> Transport:
        return FaultyTransport(loop, self, self.address or None)

    def workers(self) -> Iterator[tuple[Raylet, Worker]]:
        for part in self.raylets.values():
            if not part.ended.is_set():
                yield from ((part.value, worker) for worker in part.value.pool.workers.values())

    def signal(self, workers: list[Worker], number: int) -> None:
        for pid in [worker.peer.pid for worker in workers if worker.peer and not worker.death]:
            with contextlib.suppress(ProcessLookupError), open(syscalls.pidfd_open(pid), "rb") as process:
                if pid in self._tree.adopted():  # and not a stranger that has inherited the number
                    syscalls.pidfd_send_signal(process.fileno(), number)

    def clear_faults(self) -> None:
        """So that no job's end has to wait out a rule, or the silence of a node that was crashed."""

        crashed = [node_id for node_id, part in self.raylets.items() if part.ended.is_set()]

        async def report_crashes() -> None:
            for node_id in crashed:
                await self.gcs.call_gcs(m.UnregisterNode(node_id))

        with contextlib.suppress(RaySystemError):
            if self.book.rules:
                self.faults.heal()
            if crashed:
                self.loop.run(report_crashes)

    def locate(self, address: str) -> str:
        """The address of its raylet if it is a worker's, or else itself."""
        for raylet, worker in self.workers():
            if worker.peer and address in (worker.peer.address, worker.peer.call_address):
                return raylet.node.ref.address
        return address

    def node_at(self, address: str | None) -> str:
        """Whatever is not a raylet is on the head, which is the first node."""
        nodes = self.gcs.nodes.all
        found = (node_id for node_id, node in nodes.items() if node.info.ref.address == address)
        return next(found, next(iter(nodes), ""))

    def connects(self, one: str | None, other: str) -> bool:
        return not any(rule._cuts(self.node_at(one), self.node_at(other)) for rule in self.book.rules)

    async def _start_gcs(self, loop: Loop) -> Gcs:
        self.book = RuleBook(self.loop)
        return await super()._start_gcs(loop)
