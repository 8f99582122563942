"""The owner's side of a generator task: a ref for each item, as it is yielded. Call it under the guard."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

from tinyray._core_worker.ref import ObjectRef, Ref
from tinyray._model.ids import object_id, task_of
from tinyray._model.payloads import Failure, Payload
from tinyray._objects.serialization import dump_error
from tinyray.exceptions import ObjectReconstructionFailedError, ObjectRefStreamEndOfStreamError

if TYPE_CHECKING:
    from tinyray._core_worker.client import Client
    from tinyray._core_worker.recipe import Recipe

END = dump_error(ObjectRefStreamEndOfStreamError("the generator has no more items"))
_NOT_AGAIN = dump_error(
    ObjectReconstructionFailedError("a lost item's generator ran again, but yielded fewer")
)


class Stream:
    """`refs` always ends in one that stands for whatever comes next: an item, the task's error, or `END`."""

    def __init__(self, client: Client, done: Ref) -> None:
        self.task_id = task_of(done._id)
        self.received = 0
        self.consumed = 0
        self.is_dropped = False
        self.recipe: Recipe | None = None  # of its stored items
        self._client = client
        self._wanted: dict[int, Ref] = {}
        self._ending: Failure | None = None  # for those that never came
        self._changes = client.new_changes()
        self._next = self._new_ref(0)
        self.refs = deque([self._next])
        client.streams[self.task_id] = self
        if done._payload is None:
            client.results.listen(done, self._finish)
        else:
            self._finish(done)

    def accept(self, index: int, payload: Payload) -> Ref | None:
        """None for an item that an earlier attempt has already yielded, unless it is wanted again."""
        ref = self._wanted.pop(index, None)
        if index == self.received:
            self.received += 1
            ref, self._next = ref or self._next, self._new_ref(self.received)
            self.refs.append(self._next)
            if self.is_dropped:
                self.refs.clear()
        if ref:
            self._client.results.resolve(ref, payload)
        return ref

    def want(self, index: int) -> Ref:
        """A stand-in for a lost item, which gets its value when that is next yielded."""
        ref = self._new_ref(index) if index >= self.received else self._client.new_ref()
        if self._ending:
            self._client.results.resolve(ref, self._ending)
        else:
            self._wanted[index] = ref
        return ref

    def take(self) -> None:
        self.refs.popleft()
        self.consumed += 1
        self._changes.notify()

    def drop(self) -> None:
        """Nobody will read on. The task runs to its end, and its items are freed. Safe in a finalizer."""
        self.is_dropped = True
        self.refs.clear()
        self._changes.notify()

    async def await_consumed(self, count: int) -> int | None:
        await self._changes.until(lambda: self.consumed >= count or self.is_dropped)
        return None if self.is_dropped else self.consumed

    def _finish(self, done: Ref) -> None:
        failure = done._payload if isinstance(done._payload, Failure) else None
        self._ending = failure or _NOT_AGAIN
        while self._wanted:
            self._client.results.resolve(self._wanted.popitem()[1], self._ending)
        if failure:
            self.accept(self.received, failure)
        self._client.results.resolve(self._next, END)
        self.recipe = None
        del self._client.streams[self.task_id]

    def _new_ref(self, index: int) -> Ref:
        return ObjectRef(self._client, object_id(self.task_id, index + 1), self._client.peer)
