"""Answers the messages about a node's store, and copies objects from other nodes."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from typing import Any

import trio

from tinyray._model.members import NodeRef, Peer
from tinyray._model.payloads import Stored
from tinyray._objects.arena import Arena, layout
from tinyray._objects.store import Block, Store
from tinyray._objects.store_log import PIN
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory, NodeDied
from tinyray._wire.locations import find_holder, free_objects
from tinyray._wire.loop import Loop
from tinyray._wire.rpc import Handlers
from tinyray._wire.waits import Changes, race, sleep_awake
from tinyray.exceptions import (
    ObjectLostError,
    ObjectStoreFullError,
    OutOfDiskError,
    OwnerDiedError,
    RaySystemError,
)

_CHUNK_BYTES = 1 << 20
_FREE_PATIENCE_SECONDS = 0.05  # before clients are made to collect garbage
_FULL_PATIENCE_SECONDS = 2.0  # before an error, where nothing can spill
_FORK_POLL_SECONDS = 0.1  # for each thousand blocks
_SPILL_FREELY_SECONDS = 2.0  # after one wait for room that came to nothing


class ObjectService:
    def __init__(
        self,
        loop: Loop,
        directory: Directory,
        node: NodeRef,
        arena: Arena,
        is_alive: Callable[[Peer], bool],
        clients: Callable[[], list[Peer]],
    ) -> None:
        """`is_alive` also makes sure that `forget` is called when that peer dies."""
        self.store = Store(arena.ref, self._reclaim)
        self.is_leaving = False  # it adopts no object
        self.is_closed = False  # it takes no new one at all
        self._loop = loop
        self._directory = directory
        self._node = node
        self._arena = arena
        self._is_alive = is_alive
        self._clients = clients
        self._changes = Changes()
        self._read_by_forks: dict[Block, None] = {}
        self._collected_at = self._spilled_at = -math.inf

    def handlers(self) -> Handlers:
        def after_log(handler: Callable[[Any], Any]) -> Callable[[Any], Any]:
            def handle(request: Any) -> Any:
                self.read_log()
                return handler(request)

            return handle

        handlers: Handlers = {
            m.ReserveRoom: self._reserve,
            m.CreateObject: self._create,
            m.PinObjects: self._pin_all,
            m.UnpinObjects: self._unpin,
            m.FreeObjects: self._free,
            m.ReadObject: self._read,
            m.WriteObject: self._write,
            m.AdoptObject: self._adopt,
            m.HoldsObject: lambda request: self._is_original(request.key),
        }
        return {kind: after_log(handler) for kind, handler in handlers.items()}

    def read_log(self) -> None:
        store, clients = self.store, None
        for kind, client_id, pin, *rest in self._arena.log.records():
            if kind == PIN:
                block = store.by_offset.get(rest[0])
                clients = clients or {peer.id for peer in self._clients()}
                if block and block.stored.key == rest[1] and client_id in clients:
                    store.pin(client_id, pin, block)
            elif block := store.add_from_reserve(client_id, pin, rest[0]):
                if not self._is_alive(block.stored.owner):
                    store.free(block.stored.key)
                store.release(block)

    def _reclaim(self, block: Block) -> bool:
        self._arena.wipe_header(block.offset)
        self.read_log()
        if block.pins:
            return False
        if self._arena.is_read_by_a_fork(block.offset, block.size):
            if not self._read_by_forks:
                self._loop.spawn(self._reclaim_after_forks)
            self._read_by_forks[block] = None
            return False
        self._arena.release(block.offset, block.size)
        return True

    async def _reclaim_after_forks(self) -> None:
        """Poll, since Linux does not say when a forked child's lock on a block has gone."""
        while blocks := self._read_by_forks:
            await trio.sleep(_FORK_POLL_SECONDS * (1 + len(blocks) // 1000))
            for block in [b for b in blocks if not self._arena.is_read_by_a_fork(b.offset, b.size)]:
                del blocks[block]
                self.store.reuse_if_done(block)
            self._changes.notify()

    def _reserve(self, request: m.ReserveRoom) -> tuple[int, int] | None:
        """Only where objects can spill, since a worker that holds its GIL cannot give the room back."""
        is_late = (request.client.id, request.pin) in self.store.unpinned
        if self._arena.ref.spill and self._is_alive(request.client) and not (self.is_leaving or is_late):
            return self.store.reserves.lend(request.client.id, request.pin, request.object_bytes)
        return None

    def forget(self, peer_id: str) -> None:
        self.read_log()
        self.store.unpin_all(peer_id)
        self.store.free_where(lambda stored: stored.owner.id == peer_id)
        self._changes.notify()

    def forget_job(self, job_id: str) -> None:
        self.read_log()
        self.store.free_where(lambda stored: stored.owner.job_id == job_id)
        self._changes.notify()

    def originals(self) -> list[Stored]:
        """The objects that would be lost with this node."""
        self.read_log()
        return [block.stored for block in self.store.blocks.values() if not block.is_copy]

    async def written(self, key: bytes) -> None:
        await self._changes.until(lambda: not self.store.is_being_written(key))

    async def reserves_returned(self) -> None:
        await self._changes.until(lambda: not self.store.reserves)

    def _is_original(self, key: bytes) -> bool:
        return key in self.store.blocks and not self.store.blocks[key].is_copy

    async def _adopt(self, request: m.AdoptObject) -> None:
        if not self.is_leaving:
            block = await self._obtain(request.stored)
            if not self.is_leaving:
                self.store.keep(block)
            self.store.release(block)
        if self.is_leaving:
            raise ObjectStoreFullError("this node is being drained too")

    def _write(self, request: m.WriteObject) -> None:
        block = self.store.pins.get(request.client_id, {}).get(request.pin)
        if block and 0 <= request.start <= block.size - len(request.data):
            self._arena.write(block.offset + request.start, request.data)

    async def _create(self, request: m.CreateObject) -> int:
        stored, client = request.stored, request.client
        if block := self.store.pins.get(client.id, {}).get(request.pin):
            return block.offset
        if self.is_closed:
            await trio.sleep_forever()  # the writer is about to hear that this node has gone
        block = await self._find_or_allocate(stored, is_copy=False)
        block.writer = client.id, request.pin
        if not self._is_alive(stored.owner):
            self.store.free(stored.key)
        self._hand_over(block, client, request.pin)
        return block.offset

    async def _pin_all(self, request: m.PinObjects) -> tuple[int, ...]:
        offsets = []
        for pin, stored in enumerate(request.objects, request.first_pin):
            block = self.store.pins.get(request.client.id, {}).get(pin)
            if block is None:
                block = await self._obtain(stored)
                self._hand_over(block, request.client, pin)
            offsets.append(block.offset)
        return tuple(offsets)

    def _hand_over(self, block: Block, client: Peer, pin: int) -> None:
        """Turn the pin that this service holds into the client's."""
        if is_alive := self._is_alive(client):
            self.store.pin(client.id, pin, block)
        self.store.release(block)
        self._changes.notify()
        if not is_alive:  # it must not touch a block that may soon be another object's
            raise RaySystemError("the store is closed to this process: its job has ended")

    async def _obtain(self, stored: Stored) -> Block:
        """The object's block here, pinned."""
        while True:
            if not self._is_alive(stored.owner):
                raise OwnerDiedError("the process that owned this object has died")
            block = self.store.blocks.get(stored.key)
            if block and block.complete:
                block.pins += 1
                return block
            if block:
                await self._changes.next()  # another request is copying it
            elif stored.node == self._node:
                raise ObjectLostError("the object is no longer in its node's store")
            else:
                try:
                    if copy := await self._copy(stored):
                        return copy
                except NodeDied:
                    holder = await find_holder(self._directory, stored.key)
                    if holder is None:
                        raise ObjectLostError(f"the object was lost with node {stored.node.id}") from None
                    stored = stored.replace(node=holder)

    async def _copy(self, stored: Stored) -> Block | None:
        """None if another request got there first."""
        block = await self._find_or_allocate(stored, is_copy=True)
        if block.complete or block.pins > 1:
            self.store.release(block)
            return None
        try:
            for start in range(0, block.size, _CHUNK_BYTES):
                request = m.ReadObject(stored.key, start, min(_CHUNK_BYTES, block.size - start), self._node)
                self._arena.write(block.offset + start, await self._directory.call_node(stored.node, request))
            block.complete = True
        finally:
            if not block.complete:
                self.store.discard(block)
                self.store.release(block)
            self._changes.notify()
        return block

    async def _find_or_allocate(self, stored: Stored, *, is_copy: bool) -> Block:
        """A block for the object, pinned. It waits briefly for frees that are under way, then spills."""
        size = layout(stored.sizes)[-1]
        give_up = size > self.store.allocator.capacity
        while not (block := self.store.blocks.get(stored.key) or self.store.create(stored, is_copy=is_copy)):
            if give_up or trio.current_time() < self._spilled_at + _SPILL_FREELY_SECONDS:
                block = self._spill(stored, size, is_copy=is_copy)
                break
            give_up = await race(self._await_room, self._ask_clients_to_collect)
        block.pins += 1
        return block

    def _spill(self, stored: Stored, size: int, *, is_copy: bool) -> Block:
        allocator, spill = self.store.allocator, self._arena.ref.spill
        problem = "spilling to disk is off"
        if spill:
            problem = f"the disk at {os.path.dirname(spill.name)} (object_spilling_directory) is too small"
        if block := self.store.create(stored, is_copy=is_copy, spill=True):
            try:
                self._arena.reserve(block.offset, block.size)
            except OSError as error:
                self.store.give_back(block)
                problem = problem.replace("is too small", f"is full too: {error.strerror}")
            else:
                if trio.current_time() >= self._spilled_at + _SPILL_FREELY_SECONDS:
                    self._spilled_at = trio.current_time()
                return block
        raise (OutOfDiskError if spill else ObjectStoreFullError)(
            f"no room for an object of {size:,} bytes: the store holds {allocator.capacity:,}, live objects "
            f"take {allocator.used:,}, and {problem}. Drop refs and arrays, or raise object_store_memory."
        )

    async def _await_room(self) -> bool:
        releases = self.store.allocator.releases
        await self._changes.until(lambda: self.store.allocator.releases > releases)
        return False

    async def _ask_clients_to_collect(self) -> bool:
        await trio.sleep(_FREE_PATIENCE_SECONDS)
        if trio.current_time() > self._collected_at + _FREE_PATIENCE_SECONDS:
            self._collected_at = trio.current_time()
            for client in self._clients():
                self._loop.spawn(self._directory.tell_peer, client, m.CollectGarbage())
        await sleep_awake(_FREE_PATIENCE_SECONDS if self._arena.ref.spill else _FULL_PATIENCE_SECONDS)
        return True

    def _unpin(self, request: m.UnpinObjects) -> None:
        for pin in request.pins:
            self.store.unpin(request.client_id, pin)
        self._changes.notify()

    def _free(self, request: m.FreeObjects) -> None:
        copies: dict[NodeRef, list[bytes]] = {}
        for block in self.store.free_all(request.keys):
            for reader in block.readers.values():
                copies.setdefault(reader, []).append(block.stored.key)
        for reader, keys in copies.items():
            self._loop.spawn(free_objects, self._directory, reader, keys)
        self._changes.notify()

    def _read(self, request: m.ReadObject) -> bytes:
        block = self.store.blocks.get(request.key)
        if block is None:
            raise ObjectLostError("the object is no longer in its node's store")
        block.readers[request.reader.id] = request.reader
        return self._arena.read(block.offset + request.start, request.length)
