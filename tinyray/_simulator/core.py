"""The real core worker, with async stand-ins for the few things that block a user's thread."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from random import Random

import trio

from tinyray._boundary import commit
from tinyray._core_worker.identity import Identity
from tinyray._core_worker.parts import Parts
from tinyray._core_worker.store_client import DriverMoved
from tinyray._core_worker.threads import Finalizer, Finalizers
from tinyray._core_worker.values import Views
from tinyray._model.payloads import Payload, Stored
from tinyray._objects.arena import write
from tinyray._objects.serialization import Buffer, Pickled
from tinyray._simulator.network import MemoryTransport, Socket
from tinyray._wire.directory import Directory
from tinyray._wire.loop import Loop
from tinyray._wire.transport import Receiver
from tinyray._wire.waits import Doorbell
from tinyray.exceptions import ObjectLostError, ObjectStoreFullError, OutOfDiskError, RaySystemError

_FINALIZER_BATCH_SECONDS = 0.002


class _CallNetwork:
    def __init__(self, transport: MemoryTransport) -> None:
        self._transport = transport
        self._links: dict[Socket, Receiver] = {}

    async def carry(self, address: str, receiver: Receiver) -> None:
        with contextlib.closing(await self._transport.dial(address)) as socket:
            self._links[socket] = receiver
            try:
                receiver.on_open(socket)
                while True:
                    await socket.readable()
                    with commit:
                        receiver.on_frames(socket.take())
            finally:
                del self._links[socket]

    def catch_up(self) -> None:
        for socket, receiver in self._links.items():
            if frames := socket.take():
                receiver.on_frames(frames)

    def watch(self, change: int) -> None:
        """Replies are always read at once."""


class _LoopFinalizers(Finalizers):
    """They run in a task, since a thread would make the run differ from its replay."""

    def __init__(self, loop: Loop) -> None:
        super().__init__()
        self._bell = Doorbell(loop)
        self.schedule = self._schedule
        loop.spawn(self._run)

    def start(self) -> None: ...

    def _schedule(self, finalizer: Finalizer) -> None:
        self._queue.put(finalizer)
        self._bell.ring()

    async def _run(self) -> None:
        while True:
            await self._bell.wait()
            with commit:
                self.run_due()
            await trio.sleep(_FINALIZER_BATCH_SECONDS)


class SimulatedCore(Parts):
    """Where `Values` would block on the store, call `flush` after a write and `fetch` before a read."""

    def __init__(
        self, loop: Loop, directory: Directory, transport: MemoryTransport, random: Random, me: Identity
    ) -> None:
        super().__init__(me, loop, directory, _CallNetwork(transport), _LoopFinalizers(loop), random)
        self._unwritten: list[tuple[Stored, Pickled]] = []
        self._fetched: Sequence[Views] = []
        self.on_write: Callable[[Stored, Sequence[Buffer]], None] = lambda stored, parts: None
        self.on_read: Callable[[Stored, Sequence[Buffer]], None] = lambda stored, parts: None
        self.on_full: Callable[[ObjectStoreFullError | OutOfDiskError], None] = lambda error: None

    def warn(self, text: str) -> None:
        """Nobody is there to read it."""

    def write_stored(self, stored: Stored, value: Pickled) -> Stored:
        self._unwritten.append((stored, value))
        return stored

    async def flush(self) -> None:
        unwritten, self._unwritten = self._unwritten, []
        for stored, value in unwritten:
            try:
                place = await self.store.create(stored, value)
            except DriverMoved:  # it is too late for `Values` to describe the object anew
                raise RaySystemError("the store was lost during the writing") from None
            except (ObjectStoreFullError, OutOfDiskError) as error:
                self.on_full(error)
                raise
            assert place is not None
            self.on_write(stored, [*value.chunks, *value.buffers])
            write(*place, stored.key, value)

    async def fetch(self, payloads: Sequence[Payload | None]) -> None:
        if stored := [payload for payload in payloads if isinstance(payload, Stored)]:
            try:
                self._fetched = await self.store.open(stored)
            except ObjectLostError:
                self._fetched = await self.lineage.open(stored)
            else:
                for one, parts in zip(stored, self._fetched, strict=True):
                    self.on_read(one, parts)

    def open_stored(self, objects: Sequence[Stored], seconds: float | None) -> Sequence[Views]:
        views, self._fetched = self._fetched, []
        return views
