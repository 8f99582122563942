"""Which object has which block of a node's arena. It does no I/O.

A block is reused only when its owner has freed it and nobody has it pinned.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tinyray._model.members import ArenaRef, NodeRef
from tinyray._model.payloads import RESULT_KEY_BYTES, Stored, attempt_of
from tinyray._model.recent import Recent
from tinyray._objects.allocator import Allocator
from tinyray._objects.arena import layout
from tinyray._objects.reserves import Reserves


@dataclass(eq=False)
class Block:
    stored: Stored
    offset: int
    size: int
    is_copy: bool  # of an object on another node, so that it may be evicted
    complete: bool
    pins: int = 0
    freed: bool = False
    writer: tuple[str, int] = ("", 0)  # the pin under which it is, or was, written
    readers: dict[str, NodeRef] = field(default_factory=dict)  # nodes that may hold a copy


class Store:
    def __init__(self, arena: ArenaRef, reclaim: Callable[[Block], bool]) -> None:
        """`reclaim` is asked about each block that seems done with. It may pin it, or say not yet."""
        self.allocator = Allocator(arena.size, arena.spill.size if arena.spill else 0)
        self.reserves = Reserves(self.allocator)
        self._reclaim = reclaim
        self.by_offset: dict[int, Block] = {}  # the freed ones too, until they are reused
        self.blocks: dict[bytes, Block] = {}
        self.pins: dict[str, dict[int, Block]] = {}
        self._copies: dict[Block, None] = {}
        self.freed: Recent[bytes, None] = Recent()
        self._freed_ahead: Recent[bytes, None] = Recent()  # a call may store its result hours later
        self._first_lost_items: Recent[bytes, bytes] = Recent()  # by attempt
        self.unpinned: Recent[tuple[str, int], None] = Recent()

    def create(self, stored: Stored, *, is_copy: bool, spill: bool = False) -> Block | None:
        """None if there is no room. The caller pins the block before anything else happens."""
        size = layout(stored.sizes)[-1]
        while (offset := self.allocator.allocate(size, spill=spill)) is None:
            unused = next((block for block in self._copies if not block.pins), None)
            if unused is None:
                return None
            self.discard(unused)
        return self._add(Block(stored, offset, size, is_copy, complete=not is_copy))

    def add_from_reserve(self, client_id: str, pin: int, stored: Stored) -> Block | None:
        """Pinned. Its writer gave up waiting for a block, and this takes the place of any that came late."""
        size = layout(stored.sizes)[-1]
        if not self.reserves.take_out(client_id, pin, stored.offset, size):
            return None
        if late := self.blocks.get(stored.key):
            self.discard(late)
        return self._add(Block(stored, stored.offset, size, is_copy=False, complete=True, pins=1))

    def _add(self, block: Block) -> Block:
        stored, is_copy = block.stored, block.is_copy
        self.by_offset[block.offset] = block
        if stored.key in self.freed or stored.key in self._freed_ahead or self._is_lost_item(stored.key):
            block.freed = True
        else:
            self.blocks[stored.key] = block
            if is_copy:
                self._copies[block] = None
        return block

    def pin(self, client_id: str, pin: int, block: Block) -> None:
        if (client_id, pin) not in self.unpinned and pin not in self.pins.setdefault(client_id, {}):
            self.pins[client_id][pin] = block
            block.pins += 1

    def unpin(self, client_id: str, pin: int) -> None:
        self.unpinned[client_id, pin] = None
        self.reserves.give_back(client_id, pin)
        if block := self.pins.get(client_id, {}).pop(pin, None):
            self.release(block)

    def unpin_all(self, client_id: str) -> None:
        self.reserves.give_back_all(client_id)
        for block in self.pins.pop(client_id, {}).values():
            self.release(block)

    def release(self, block: Block) -> None:
        block.pins -= 1
        self.reuse_if_done(block)

    def keep(self, block: Block) -> None:
        """Make a copy the original, which is not evicted."""
        block.is_copy = False
        self._copies.pop(block, None)

    def is_being_written(self, key: bytes) -> bool:
        block = self.blocks.get(key)
        return block is not None and block.writer[1] in self.pins.get(block.writer[0], ())

    def free(self, key: bytes) -> Block | None:
        if block := self.blocks.get(key):
            self.freed[key] = None
            self.discard(block)
        elif key not in self.freed:
            self._freed_ahead[key] = None
        return block

    def free_all(self, keys: Sequence[bytes]) -> list[Block]:
        """Some of the keys may come from `and_later_items`."""
        single = [key for key in keys if len(key) <= RESULT_KEY_BYTES]
        if firsts := [key[:RESULT_KEY_BYTES] for key in keys if len(key) > RESULT_KEY_BYTES]:
            for first in firsts:
                self._first_lost_items[attempt_of(first)] = first
            single += filter(self._is_lost_item, self.blocks)
        return [block for key in single if (block := self.free(key))]

    def _is_lost_item(self, key: bytes) -> bool:
        first = self._first_lost_items and self._first_lost_items.get(attempt_of(key))
        return bool(first and key >= first)

    def free_where(self, doomed: Callable[[Stored], bool]) -> None:
        for key in [key for key, block in self.blocks.items() if doomed(block.stored)]:
            self.free(key)

    def discard(self, block: Block) -> None:
        if not block.freed:
            block.freed = True
            del self.blocks[block.stored.key]
            self._copies.pop(block, None)
            self.reuse_if_done(block)

    def give_back(self, block: Block) -> None:
        """Undo `create`."""
        block.pins += 1
        self.discard(block)
        self.release(block)

    def reuse_if_done(self, block: Block) -> None:
        if (
            block.freed
            and not block.pins
            and self.by_offset.get(block.offset) is block
            and self._reclaim(block)
        ):
            del self.by_offset[block.offset]
            self.allocator.release(block.offset, block.size)
