"""What `.remote()` returns for a function or a method that yields."""

from __future__ import annotations

import functools
import math
from time import monotonic
from types import GenericAlias
from typing import TYPE_CHECKING, Any, NoReturn, Self

from tinyray._boundary import check_may_block, commit, later
from tinyray._core_worker.ref import Ref
from tinyray._differences import may_have

if TYPE_CHECKING:  # importing tinyray loads no trio
    from tinyray._core_worker.streams import Stream
    from tinyray._core_worker.waiting import Waits


@may_have("_generator_ref", "_next_sync")
class ObjectRefGenerator:
    """Gives a ref for each item as it is yielded, in a `for` or an `async for`.

    If the task fails, one last ref holds its error. `wait` takes a generator as ready when its next
    step would not block, and `cancel` cancels its task.
    """

    __module__ = "tinyray"
    __class_getitem__: Any = classmethod(GenericAlias)

    def __init__(self, stream: Stream, waits: Waits, done: Ref) -> None:
        self._source = stream
        self._waits = waits
        self._done = done

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Ref:
        taken: list[Ref] = []
        put_back = functools.partial(self._source.put_back, taken)
        try:
            while not self._take_into(taken, StopIteration):
                self._wait(math.inf)
            return taken[0]
        except BaseException:
            later(put_back)  # the caller never got it
            raise

    async def __anext__(self) -> Ref:
        taken: list[Ref] = []
        put_back = functools.partial(self._source.put_back, taken)
        try:
            while not self._take_into(taken, StopAsyncIteration):
                await self._waits.ready(self._next_ref())
            return taken[0]
        except BaseException:
            later(put_back)
            raise

    def _next_ref(self) -> Ref:
        """It is ready when the next step would not block."""
        check_may_block()
        with commit:
            return self._source.refs[0]

    def _wait(self, seconds: float) -> Ref:
        if (ref := self._next_ref())._payload is None:
            self._waits.block((ref,), 1, monotonic() + seconds, False)
        return ref

    def _take_into(self, taken: list[Ref], end: type[Exception]) -> bool:
        """False if neither an item nor the end has come."""
        check_may_block()
        with commit:
            if self._source.is_end(ref := self._source.refs[0]):
                raise end
            if ref._payload is not None:
                taken.append(self._source.take())
        return bool(taken)

    def completed(self) -> Ref:
        """A ref that is ready when the task has ended, and holds its error if it failed."""
        return self._done

    def next_ready(self) -> bool:
        """Whether an item can be taken without waiting."""
        return (ref := self._wait(0))._payload is not None and not self._source.is_end(ref)

    def is_finished(self) -> bool:
        """Whether the task has ended and every item has been taken."""
        return self._source.is_end(self._wait(0))

    def close(self) -> NoReturn:
        raise NotImplementedError("closing a remote generator is not supported: use cancel() on it")

    def send(self, value: Any) -> NoReturn:
        raise NotImplementedError("sending into a remote generator is not supported")

    aclose = close
    throw = asend = athrow = send

    def __reduce__(self) -> NoReturn:
        raise TypeError("a generator stays with the process that started it: pass on the refs that it gives")
