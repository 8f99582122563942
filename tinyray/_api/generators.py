"""What `.remote()` returns for a function or a method that yields."""

from __future__ import annotations

import weakref
from types import GenericAlias
from typing import Any, NoReturn, Self

from tinyray._core_worker.ref import Ref
from tinyray._core_worker.streams import END, Stream


class ObjectRefGenerator:
    """Gives a ref for each item as it is yielded, in a `for` or an `async for`.

    If the task fails, one last ref holds its error. `wait` takes a generator as ready when its next
    step would not block, and `cancel` cancels its task.
    """

    __module__ = "tinyray"
    __class_getitem__: Any = classmethod(GenericAlias)

    def __init__(self, stream: Stream, done: Ref) -> None:
        self._stream = stream
        self._done = done
        self._client = done._blocking_client
        weakref.finalize(self, stream.drop).atexit = False

    @property
    def _next_ref(self) -> Ref:
        with self._client.guard:
            return self._stream.refs[0]

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Ref:
        while True:
            ref = self._next_ref
            self._client.wait([ref], 1, None)
            if self._take(ref, StopIteration):
                return ref

    async def __anext__(self) -> Ref:
        while True:
            ref = self._next_ref
            await self._client.futures.ready(ref)
            if self._take(ref, StopAsyncIteration):
                return ref

    def _take(self, ref: Ref, end: type[Exception]) -> bool:
        """False if another reader was quicker."""
        if ref._payload is END:
            raise end
        with self._client.guard:
            is_ours = self._stream.refs[0] is ref
            if is_ours:
                self._stream.take()
        return is_ours

    def completed(self) -> Ref:
        """A ref that is ready when the task has ended, and holds its error if it failed."""
        return self._done

    def next_ready(self) -> bool:
        """Whether an item can be taken without waiting."""
        ref = self._next_ref
        return bool(self._client.wait([ref], 1, 0)[0]) and ref._payload is not END

    def is_finished(self) -> bool:
        """Whether the task has ended and every item has been taken."""
        ref = self._next_ref
        return bool(self._client.wait([ref], 1, 0)[0]) and ref._payload is END

    def close(self) -> NoReturn:
        raise NotImplementedError("closing a remote generator is not supported: use cancel() on it")

    def send(self, value: Any) -> NoReturn:
        raise NotImplementedError("sending into a remote generator is not supported")

    aclose = close
    throw = asend = athrow = send

    def __reduce__(self) -> NoReturn:
        raise TypeError("a generator stays with the process that started it: pass on the refs that it gives")
