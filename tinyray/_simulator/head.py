"""The simulated head: the real GCS, replaced whenever it dies, and the storage that outlives it."""

from __future__ import annotations

from collections.abc import Mapping

import trio

from tinyray._gcs.gcs import Gcs
from tinyray._gcs.journal import Journal
from tinyray._gcs.storage.interface import Stamp, StorageError, StorageUnreachable
from tinyray._gcs.storage.memory import MemoryStorage
from tinyray._gcs.takeover import take_over
from tinyray._model.settings import Settings
from tinyray._simulator.environment import Environment
from tinyray._simulator.machine import Host, Process
from tinyray._simulator.network import MemoryTransport
from tinyray._wire.loop import Loop

ADDRESS = "gcs"
SETTINGS = Settings(kill_timeout=0.5, node_timeout=3, head_timeout=30)

_STORAGE_SECONDS = (0.0005, 0.0005, 0.01)
_RESTART_SECONDS = 0.2


class FlakyStorage(MemoryStorage):
    """It takes time. In an outage a write is refused, though it may have been applied."""

    def __init__(self, world: Environment) -> None:
        super().__init__()
        self.is_reachable = True
        self._world = world

    async def stamp(self) -> Stamp:
        self._refuse_in_outage()
        return await super().stamp()

    async def load(self) -> dict[str, bytes]:
        self._refuse_in_outage()
        return await super().load()

    async def write(self, stamp: Stamp, changes: Mapping[str, bytes | None]) -> Stamp:
        world = self._world
        is_slow_to_arrive = world.random.random() < 0.5
        self._refuse_in_outage()
        if is_slow_to_arrive:
            await trio.sleep(world.random.choice(_STORAGE_SECONDS))
        before = await super().write(stamp, changes)
        if changes:
            world.history.note("storage writes", list(changes))
        if not is_slow_to_arrive:
            await trio.sleep(world.random.choice(_STORAGE_SECONDS))
        self._refuse_in_outage()
        return before

    def _refuse_in_outage(self) -> None:
        if not self.is_reachable:
            raise StorageUnreachable("a simulated outage")


class Head:
    gcs: Gcs  # the latest, which may be dead
    loop: Loop
    process: Process

    def __init__(self, world: Environment, *, durable: bool) -> None:
        self.host = Host("head")
        self.storage = FlakyStorage(world) if durable else None
        self.first_started = trio.Event()
        self._world = world

    @property
    def is_serving(self) -> bool:
        return self.process.is_alive and self.gcs.reconciled.is_set()

    async def keep_running(self) -> None:
        while True:
            process = self._world.new_process(self.host, self._world.history.label("gcs"))
            await process.run(lambda loop, process=process: self._serve(loop, process))  # type: ignore[misc]
            await trio.sleep(_RESTART_SECONDS)

    async def _serve(self, loop: Loop, process: Process) -> None:
        world = self._world
        try:
            journal = await take_over(self.storage) if self.storage else Journal()
        except StorageError as error:
            world.history.note(process, "cannot start:", error)
            return
        world.history.note(process, "serves")
        self.gcs = Gcs(
            loop, MemoryTransport(world.network, process, ADDRESS), world.random, SETTINGS, journal
        )
        self.loop, self.process = loop, process
        self.first_started.set()
        await journal.superseded.wait()
