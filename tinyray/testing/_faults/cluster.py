"""An embedded cluster whose connections go through relays, where faults can act on them."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Callable, Iterator

from tinyray._gcs.gcs import Gcs
from tinyray._model.specs import WorkerBoot
from tinyray._node.embedded import EmbeddedCluster
from tinyray._process import syscalls
from tinyray._process.tree import ProcessTree
from tinyray._raylet.launcher import ForkedProcess, ForkLauncher
from tinyray._raylet.launching import Launcher
from tinyray._raylet.raylet import Raylet
from tinyray._raylet.workers import Worker
from tinyray._wire import messages as m
from tinyray._wire.loop import Loop
from tinyray._wire.transport import Transport
from tinyray.exceptions import RaySystemError
from tinyray.testing._faults.calls import CallJudge
from tinyray.testing._faults.relay import FaultyTransport
from tinyray.testing._faults.rules import RuleBook


class _Launcher(ForkLauncher):
    def __init__(self, loop: Loop, tree: ProcessTree, call_rules: tuple[str, str]) -> None:
        super().__init__(loop, tree)
        self._call_rules = call_rules

    def launch(self, boot: WorkerBoot) -> ForkedProcess:
        return super().launch(boot.replace(call_rules=self._call_rules))


class RelayedCluster(EmbeddedCluster):
    address = ""  # until the GCS listens

    def transport(self, loop: Loop) -> Transport:
        return FaultyTransport(loop, self.book, self.address or None, self._route)

    def launcher(self, loop: Loop) -> Launcher:
        return _Launcher(loop, self._tree, self._judge.contact)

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
        """Release the rules and report crashed nodes, so that a job's end need not wait for either."""
        crashed = [node_id for node_id, part in self.raylets.items() if part.ended.is_set()]

        async def report_crashes() -> None:
            for node_id in crashed:
                await self.gcs.call_gcs(m.UnregisterNode(node_id))

        with contextlib.suppress(RaySystemError):
            if self.book.rules:
                self.loop.run(self.book.release, self.book.rules)
            if crashed:
                self.loop.run(report_crashes)

    def _kill(self, pid: int) -> None:
        self.signal([w for _, w in self.workers() if w.peer and w.peer.pid == pid], signal.SIGKILL)

    def _locate(self, address: str) -> str:
        """The address of its raylet if it is a worker's, or else itself."""
        for raylet, worker in self.workers():
            if worker.peer and address in (worker.peer.address, worker.peer.call_address):
                return raylet.node.ref.address
        return address

    def _node_at(self, address: str | None) -> str:
        """Whatever is not a raylet is on the head, which is the first node."""
        nodes = self.gcs.nodes.all
        found = (node_id for node_id, node in nodes.items() if node.info.ref.address == address)
        return next(found, next(iter(nodes), ""))

    def _route(self, home: str | None, address: str) -> Callable[[], bool]:
        there = self._locate(address)
        return lambda: not any(r._cuts(self._node_at(home), self._node_at(there)) for r in self.book.rules)

    async def _start_gcs(self, loop: Loop) -> Gcs:
        self.book = RuleBook(self.loop)
        self._judge = CallJudge(self.book, self._kill)
        return await super()._start_gcs(loop)
