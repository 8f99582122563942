"""A GCS and its raylets inside this process, all on one background thread."""

from __future__ import annotations

import contextlib
import socket
from random import Random

import trio

from tinyray._gcs.gcs import Gcs
from tinyray._model.settings import Settings
from tinyray._node.discovery import announce_cluster
from tinyray._process.tree import ProcessTree
from tinyray._raylet.launcher import ForkLauncher
from tinyray._raylet.launching import Launcher
from tinyray._raylet.raylet import NodeOptions, Raylet, start_raylet
from tinyray._wire.background import Background, Part, start_part
from tinyray._wire.loop import Loop
from tinyray._wire.sockets import SocketTransport
from tinyray._wire.transport import Transport
from tinyray.exceptions import RaySystemError

_STOP_PATIENCE_SECONDS = 10  # for a process that even SIGKILL does not end, or a spawner that is stopped


class EmbeddedCluster:
    """Its methods block, so call them from a user's thread. The process tree is the caller's to close."""

    def __init__(self, tree: ProcessTree, settings: Settings) -> None:
        self.raylets: dict[str, Part[Raylet]] = {}
        self._tree = tree
        self._settings = settings
        self._background = Background()
        self.loop = self._background.loop
        try:
            self.gcs = self.loop.run(start_part, self.loop, self._start_gcs).value
            self.address = self.gcs.gcs_address
            self.loop.defer(announce_cluster(self.address).close)
        except BaseException:
            self._background.close()
            raise

    def add_node(
        self,
        resources: dict[str, int],
        store_bytes: int,
        labels: dict[str, str] | None = None,
        spill_directory: str | None = None,
        memory_limit: float | None = None,
    ) -> str:
        options = NodeOptions(
            resources,
            store_bytes,
            is_head=not self.gcs.nodes.all,
            hostname=socket.gethostname(),
            labels=labels,
            spill_directory=spill_directory,
            memory_limit=memory_limit,
        )

        async def build(loop: Loop) -> Raylet:
            return await start_raylet(
                loop, self.transport(loop), self.launcher(loop), Random(), self.address, options
            )

        part = self.loop.run(start_part, self.loop, build)
        self.raylets[part.value.node.ref.id] = part
        return part.value.node.ref.id

    def remove_node(self, node_id: str, *, graceful: bool) -> None:
        self.loop.run(self._stop_raylet, self.raylets.pop(node_id), graceful, True)

    def end_workers(self) -> None:
        async def stop_all() -> None:
            async with trio.open_nursery() as nursery:
                while self.raylets:
                    nursery.start_soon(self._stop_raylet, self.raylets.popitem()[1], False, False)

        with contextlib.suppress(RaySystemError):
            self.loop.run(stop_all)

    def close(self) -> None:
        try:
            self.end_workers()
        finally:
            self._background.close()

    def transport(self, loop: Loop) -> Transport:
        return SocketTransport(loop)

    def launcher(self, loop: Loop) -> Launcher:
        return ForkLauncher(loop, self._tree)

    async def _start_gcs(self, loop: Loop) -> Gcs:
        return Gcs(loop, self.transport(loop), Random(), self._settings)

    async def _stop_raylet(self, part: Part[Raylet], graceful: bool, tell_head: bool) -> None:
        with trio.move_on_after(_STOP_PATIENCE_SECONDS + graceful * self._settings.kill_timeout):
            if not part.ended.is_set():
                await part.value.stop(graceful=graceful, tell_head=tell_head)
        await part.close()
