"""What `.remote()` returns for a function or a method that yields."""

from __future__ import annotations

import functools
from types import GenericAlias
from typing import Any, Literal, NoReturn, Protocol, Self

from tinyray._boundary import later
from tinyray._core_worker.ref import Ref
from tinyray._differences import may_have


class ItemSource(Protocol):
    def peek(self) -> Ref:
        """The ref that is ready when the next step would not block."""

    def wait(self, timeout: float | None) -> Literal["item", "end"] | None: ...

    async def ready(self) -> None: ...

    def take(self, taken: list[Ref], end: type[Exception]) -> bool:
        """Move the next item to `taken`, or raise `end`. False if neither has come."""

    def put_back(self, taken: list[Ref]) -> None:
        """In a commit."""


@may_have("_generator_ref", "_next_sync")
class ObjectRefGenerator:
    """Gives a ref for each item as it is yielded, in a `for` or an `async for`.

    If the task fails, one last ref holds its error. `wait` takes a generator as ready when its next
    step would not block, and `cancel` cancels its task.
    """

    __module__ = "tinyray"
    __class_getitem__: Any = classmethod(GenericAlias)

    def __init__(self, items: ItemSource, done: Ref) -> None:
        self._items = items
        self._done = done

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Ref:
        taken: list[Ref] = []
        put_back = functools.partial(self._items.put_back, taken)
        try:
            while not self._items.take(taken, StopIteration):
                self._items.wait(None)
            return taken[0]
        except BaseException:
            later(put_back)  # the caller never got it
            raise

    async def __anext__(self) -> Ref:
        taken: list[Ref] = []
        put_back = functools.partial(self._items.put_back, taken)
        try:
            while not self._items.take(taken, StopAsyncIteration):
                await self._items.ready()
            return taken[0]
        except BaseException:
            later(put_back)
            raise

    def completed(self) -> Ref:
        """A ref that is ready when the task has ended, and holds its error if it failed."""
        return self._done

    def next_ready(self) -> bool:
        """Whether an item can be taken without waiting."""
        return self._items.wait(0) == "item"

    def is_finished(self) -> bool:
        """Whether the task has ended and every item has been taken."""
        return self._items.wait(0) == "end"

    def close(self) -> NoReturn:
        raise NotImplementedError("closing a remote generator is not supported: use cancel() on it")

    def send(self, value: Any) -> NoReturn:
        raise NotImplementedError("sending into a remote generator is not supported")

    aclose = close
    throw = asend = athrow = send

    def __reduce__(self) -> NoReturn:
        raise TypeError("a generator stays with the process that started it: pass on the refs that it gives")
