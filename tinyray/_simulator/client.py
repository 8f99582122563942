"""The real client, with async stand-ins for the few things that block a user's thread."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from random import Random
from typing import TYPE_CHECKING, cast

from tinyray._core_worker.client import Client, Membership
from tinyray._core_worker.guard import Guard
from tinyray._core_worker.shared_memory import DriverMoved, SharedMemory
from tinyray._core_worker.values import Values, Views
from tinyray._model.payloads import Payload, Stored
from tinyray._model.specs import ActorSpec
from tinyray._objects.arena import write
from tinyray._objects.serialization import Pickled
from tinyray._simulator.network import MemoryTransport, Socket
from tinyray._wire.calls import LeaseTerms
from tinyray._wire.directory import Directory
from tinyray._wire.loop import Loop
from tinyray._wire.transport import Receiver
from tinyray.exceptions import ObjectLostError, RaySystemError

if TYPE_CHECKING:
    from tinyray._core_worker.blocking import BlockingClient


class _LoneGuard(Guard):
    """With one thread, a guard that is already held would be a deadlock."""

    def __init__(self) -> None:
        self._is_held = False

    def __enter__(self) -> None:
        assert not self._is_held, "the guard was taken twice, or held across an await"
        self._is_held = True

    def __exit__(self, *_: object) -> None:
        self._is_held = False


class _CallNetwork:
    def __init__(self, transport: MemoryTransport, guard: Guard) -> None:
        self._transport = transport
        self._guard = guard
        self._links: dict[Socket, Receiver] = {}

    async def carry(self, address: str, receiver: Receiver) -> None:
        with contextlib.closing(await self._transport.dial(address)) as socket:
            self._links[socket] = receiver
            try:
                receiver.on_open(socket)
                while True:
                    await socket.readable()
                    with self._guard:
                        receiver.on_frames(socket.take())
            finally:
                del self._links[socket]

    def catch_up(self) -> None:
        for socket, receiver in self._links.items():
            if frames := socket.take():
                receiver.on_frames(frames)

    def watch(self, change: int) -> None:
        """Replies are always read at once."""


class _LateWriter(SharedMemory):
    """Where `Values` would block to write to the store, call `flush` just after."""

    def __init__(self, client: Client) -> None:
        super().__init__(client)
        self._unwritten: list[tuple[Stored, Pickled]] = []

    def write(self, stored: Stored, value: Pickled) -> None:
        self._unwritten.append((stored, value))

    async def flush(self) -> None:
        unwritten, self._unwritten = self._unwritten, []
        for stored, value in unwritten:
            try:
                window, offset = await self.create(stored)
            except DriverMoved:  # it is too late for `Values` to describe the object anew
                raise RaySystemError("the store was lost during the writing") from None
            write(window, offset, value)


class _EarlyReader(Values):
    """Where `Values` would block to read from the store, call `fetch` just before."""

    def __init__(self, client: BlockingClient) -> None:
        super().__init__(client)
        self._fetched: Sequence[Views] = []

    async def fetch(self, payloads: Sequence[Payload | None]) -> None:
        if stored := [payload for payload in payloads if isinstance(payload, Stored)]:
            try:
                self._fetched = await self._client.shared_memory.open(stored)
            except ObjectLostError:
                self._fetched = await self._client.lineage.open(stored)

    def open(self, stored: Sequence[Stored], seconds: float | None = None) -> Sequence[Views]:
        views, self._fetched = self._fetched, []
        return views


class SimulatedClient(Client):
    def __init__(
        self, loop: Loop, directory: Directory, transport: MemoryTransport, random: Random, me: Membership
    ) -> None:
        guard = _LoneGuard()
        super().__init__(loop, directory, _CallNetwork(transport, guard), guard, random, me)
        self.shared_memory = writer = _LateWriter(self)
        self.flush = writer.flush
        self.values = _EarlyReader(self.as_blocking)
        self.terms: LeaseTerms | None = None
        self.actor: tuple[ActorSpec, int] | None = None

    @property
    def as_blocking(self) -> BlockingClient:
        """It has all that `Values` and `Executor` use of one."""
        return cast("BlockingClient", self)
