"""An embedded cluster whose address leads to a relay, so that whoever joins it is subject to its faults."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Iterator

from tinyray._api.faults.injector import Faults
from tinyray._api.faults.relay import Place, Relay
from tinyray._gcs.gcs import Gcs
from tinyray._model.settings import Settings
from tinyray._node.embedded import EmbeddedCluster
from tinyray._process.tree import ProcessTree
from tinyray._raylet.raylet import Raylet
from tinyray._raylet.workers import Worker
from tinyray._wire import messages as m
from tinyray._wire.loop import Loop
from tinyray._wire.relayed import RelayedTransport
from tinyray._wire.sockets import RELAY_SUFFIX
from tinyray._wire.transport import Transport
from tinyray.exceptions import RaySystemError


class RelayedCluster(EmbeddedCluster):
    def __init__(self, tree: ProcessTree, settings: Settings) -> None:
        super().__init__(tree, settings)
        self.address = self._relay.address + RELAY_SUFFIX
        self.faults = Faults(self, self._relay)

    def transport(self, loop: Loop) -> Transport:
        return RelayedTransport(loop, self._relay.address, None)

    def workers(self) -> Iterator[tuple[Raylet, Worker]]:
        for part in self.raylets.values():
            if not part.ended.is_set():
                yield from ((part.value, worker) for worker in part.value.pool.workers.values())

    def signal(self, workers: list[Worker], number: int) -> None:
        for pid in [worker.peer.pid for worker in workers if worker.peer and not worker.death]:
            with contextlib.suppress(ProcessLookupError), open(os.pidfd_open(pid), "rb") as process:
                if pid in self._tree.adopted():  # and not a stranger that has inherited the number
                    signal.pidfd_send_signal(process.fileno(), number)

    def clear_faults(self) -> None:
        """So that no job's end has to wait out a rule, or the silence of a node that was crashed."""

        async def report_crashes() -> None:
            for node_id in [node_id for node_id, part in self.raylets.items() if part.ended.is_set()]:
                await self.gcs.call_gcs(m.UnregisterNode(node_id))

        with contextlib.suppress(RaySystemError):
            self.faults.heal()
            self.loop.run(report_crashes)

    async def _start_gcs(self, loop: Loop) -> Gcs:
        self._relay = Relay(self.loop, self._locate, self._node_at)
        return await super()._start_gcs(loop)

    def _locate(self, address: str) -> Place:
        for raylet, worker in self.workers():
            if worker.peer and address in (worker.peer.address, worker.peer.call_address):
                return Place(address, raylet.node.ref.address, address == worker.peer.call_address)
        return Place(self.gcs.gcs_address if address.endswith(RELAY_SUFFIX) else address, address)

    def _node_at(self, home: str | None) -> str:
        """Whatever is not a raylet's is on the head, which is the first node."""
        nodes = self.gcs.nodes.all
        return next(
            (key for key, node in nodes.items() if node.info.ref.address == home), next(iter(nodes), "")
        )
