"""The owner's side of a generator task: a ref for each item, as it is yielded."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from tinyray._core_worker.lineage_entry import LineageEntry
from tinyray._core_worker.ref import Ref
from tinyray._core_worker.threads import Finalizer
from tinyray._model.ids import object_id
from tinyray._model.payloads import Failure, Payload
from tinyray._objects.serialization import dump_error
from tinyray._wire.calls import STOP
from tinyray._wire.waits import SharedChanges
from tinyray.exceptions import ObjectReconstructionFailedError, ObjectRefStreamEndOfStreamError

END = dump_error(ObjectRefStreamEndOfStreamError("the generator has no more items"))
_TOO_FEW_ITEMS = dump_error(
    ObjectReconstructionFailedError("a lost item's generator ran again, but yielded fewer")
)


class Stream:
    """`refs` always ends in one that stands for whatever comes next: an item, the task's error, or `END`."""

    def __init__(
        self,
        task_id: bytes,
        changes: SharedChanges,
        new_ref: Callable[[bytes | None], Ref],
        resolve: Callable[[Ref, Payload], None],
    ) -> None:
        """It needs no commit. `new_ref` makes up an id if it is given none."""
        self.task_id = task_id
        self.received = 0
        self.consumed = 0
        self.attempt = 0
        self.delivered = 0  # items of the current attempt, which starts again from the first
        self.is_dropped = False  # nobody will read on
        self.must_not_pause = False  # nobody is coming to read, though somebody could
        self.reader: Finalizer | None = None
        self.lineage: LineageEntry | None = None  # of its stored items
        self._changes = changes
        self._new_ref = new_ref
        self._resolve = resolve
        self._wanted: dict[int, Ref] = {}  # replacements for lost items, by index
        self._ending: Failure | None = None  # the error for a replacement that never came
        self._next = self._item_ref(0)
        self.refs = deque([self._next])

    @property
    def is_unread(self) -> bool:
        """Its reader is gone, though the finalizer may not have run yet."""
        return self.is_dropped or (self.reader is not None and self.reader() is None)

    def is_end(self, ref: Ref) -> bool:
        return ref._payload is END

    def accept(self, index: int, payload: Payload) -> Ref | None:
        """None for an item that an earlier attempt has already yielded, unless it is wanted again."""
        self.delivered = index + 1
        ref = self._wanted.pop(index, None)
        if index == self.received:
            self.received += 1
            ref, self._next = ref or self._next, self._item_ref(self.received)
            if not self.is_dropped:
                self.refs.append(self._next)
        if ref:
            self._resolve(ref, payload)
        return ref

    def want(self, index: int) -> Ref:
        """A replacement for a lost item, which gets its value when that is next yielded."""
        ref = self._item_ref(index) if index >= self.received else self._new_ref(None)
        if self._ending:
            self._resolve(ref, self._ending)
        else:
            self._wanted[index] = ref
        return ref

    def take(self) -> Ref:
        self.consumed += 1
        self._changes.notify()
        return self.refs.popleft()

    def put_back(self, taken: list[Ref]) -> None:
        self.consumed -= len(taken)
        self.refs.extendleft(taken)

    def drop(self, _: object = None) -> None:
        """The task runs to its end, and its items are freed."""
        self.is_dropped, self.reader = True, None
        self.refs.clear()
        self._changes.notify()

    def close_when_paused(self) -> None:
        self.must_not_pause = True
        self._changes.notify()

    def start_over(self, attempt: int) -> None:
        self.attempt, self.delivered = attempt, 0
        self._changes.notify()

    async def await_consumed(self, count: int, attempt: int) -> int | None:
        await self._changes.until(
            lambda: self.consumed >= count or self.is_dropped or self.must_not_pause or attempt < self.attempt
        )
        if attempt < self.attempt:  # it was lost, and its retry may be queued behind it
            return STOP
        if self.consumed >= count:
            return self.consumed
        return STOP if self.must_not_pause else None

    def finish(self, failure: Failure | None) -> None:
        self._ending = failure or _TOO_FEW_ITEMS
        while self._wanted:
            self._resolve(self._wanted.popitem()[1], self._ending)
        if failure:
            self.accept(self.received, failure)
        self._resolve(self._next, END)
        self.lineage = self.reader = None
        self.close_when_paused()

    def _item_ref(self, index: int) -> Ref:
        return self._new_ref(object_id(self.task_id, index + 1))
