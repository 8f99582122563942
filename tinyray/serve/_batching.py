"""`@serve.batch`: gathers calls that come at about the same time into one call on lists."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import inspect
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Hashable
from dataclasses import dataclass
from typing import Any

from tinyray._annotations import signature_of
from tinyray.serve._checks import check_number, check_whole
from tinyray.serve._context import RequestContext, current_replica, get_multiplexed_model_id, shared_context
from tinyray.serve._waiting import Changes
from tinyray.serve.exceptions import RayServeException

_UNREAD_ITEMS = 64  # a streaming batch waits for a caller that is this far behind


@dataclass
class _Settings:
    max_batch_size: int
    batch_wait_timeout_s: float
    max_concurrent_batches: int
    batch_size_fn: Callable[[list[Any]], float] | None

    def __post_init__(self) -> None:
        self.set_max_batch_size(self.max_batch_size)
        self.set_batch_wait_timeout_s(self.batch_wait_timeout_s)
        check_whole("max_concurrent_batches", self.max_concurrent_batches, 1)
        if not (self.batch_size_fn is None or callable(self.batch_size_fn)):
            raise TypeError(f"batch_size_fn must be a function, not {self.batch_size_fn!r}")

    def set_max_batch_size(self, size: int) -> None:
        check_whole("max_batch_size", size, 1)
        self.max_batch_size = size

    def set_batch_wait_timeout_s(self, seconds: float) -> None:
        check_number("batch_wait_timeout_s", seconds, may_be_zero=True)
        self.batch_wait_timeout_s = seconds


class _Member:
    """One caller's part in a batch: its arguments, and the results that it has yet to read."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.kind = get_multiplexed_model_id(), len(args), frozenset(kwargs)  # equal within a batch
        self.items: deque[Any] = deque()
        self.error: BaseException | None = None
        self.is_over = False  # it gets no more items, or its caller has left
        self.changes = Changes()
        self.on_leaving: Callable[[], object] = lambda: None

    def end(self, error: BaseException | None = None) -> None:
        if not self.is_over:
            self.is_over, self.error = True, error
            self.changes.notify()

    async def give(self, item: object) -> None:
        if len(self.items) >= _UNREAD_ITEMS:
            await self.changes.until(lambda: len(self.items) < _UNREAD_ITEMS or self.is_over)
        if not self.is_over:
            self.items.append(item)
            self.changes.notify()

    async def read(self) -> AsyncGenerator[Any, None]:
        try:
            while await self.changes.until(lambda: self.items or self.is_over) and self.items:
                self.changes.notify()
                yield self.items.popleft()
            if self.error:
                raise self.error
        finally:
            if not self.is_over:
                self.end()
                self.on_leaving()


class _Queue:
    """The calls on one instance. It lasts while there are any."""

    def __init__(
        self, function: Callable[..., Any], settings: _Settings, on_idle: Callable[[], object]
    ) -> None:
        self._function = function
        self._settings = settings
        self._waiting: list[_Member] = []
        self._running: set[asyncio.Task[None]] = set()
        self._changes = Changes()
        self._task = asyncio.create_task(self._form_batches(on_idle), context=shared_context())

    def add(self, member: _Member) -> None:
        size_of, most = self._settings.batch_size_fn, self._settings.max_batch_size
        if size_of and (size := size_of([_first_argument(member)])) > most:
            raise RuntimeError(f"by batch_size_fn one call has size {size}, and max_batch_size is {most}")
        self._waiting.append(member)
        self._changes.notify()

    async def _form_batches(self, on_idle: Callable[[], object]) -> None:
        settings = self._settings
        try:
            while await self._changes.until(lambda: self._waiting or not self._running) and self._waiting:
                await self._changes.until(lambda: len(self._running) < settings.max_concurrent_batches)
                await self._changes.until(lambda: self._next_batch()[1], settings.batch_wait_timeout_s)
                if batch := self._next_batch()[0]:
                    self._start(batch)
        except Exception as error:  # from batch_size_fn
            for member in self._waiting:
                member.end(error)
        finally:
            on_idle()

    def _next_batch(self) -> tuple[list[_Member], bool]:
        """Return the batch, and whether it is pointless to wait for more calls."""
        self._waiting = [member for member in self._waiting if not member.is_over]
        size_of, most = self._settings.batch_size_fn, self._settings.max_batch_size
        batch: list[_Member] = []
        for member in self._waiting:
            if member.kind == self._waiting[0].kind:
                size = size_of([_first_argument(m) for m in (*batch, member)]) if size_of else len(batch) + 1
                if size <= most or not batch:
                    batch.append(member)
                if size >= most:
                    return batch, True
        return batch, not batch

    def _start(self, batch: list[_Member]) -> None:
        taken = set(batch)
        self._waiting = [member for member in self._waiting if member not in taken]
        task = asyncio.create_task(self._run(batch))
        self._running.add(task)
        task.add_done_callback(functools.partial(self._finish, batch))
        for member in batch:
            member.on_leaving = lambda: all(each.is_over for each in batch) and task.cancel()

    def _finish(self, batch: list[_Member], task: asyncio.Task[None]) -> None:
        error = RayServeException("the batch was cancelled") if task.cancelled() else task.exception()
        for member in batch:
            member.end(error)
        self._running.remove(task)
        self._changes.notify()

    async def _run(self, batch: list[_Member]) -> None:
        with RequestContext(current_replica(), model_id=batch[0].kind[0]):
            await self._call(batch)

    async def _call(self, batch: list[_Member]) -> None:
        args = [list(column) for column in zip(*(member.args for member in batch), strict=True)]
        kwargs = {name: [member.kwargs[name] for member in batch] for name in batch[0].kwargs}
        work = self._function(*args, **kwargs)
        if inspect.isawaitable(work):
            for member, result in _paired(batch, await work):
                member.items.append(result)
                member.end()
            return
        async with contextlib.aclosing(work):
            async for results in work:
                for member, result in _paired(batch, results):
                    if result is StopIteration or result is StopAsyncIteration:
                        member.end()
                    else:
                        await member.give(result)
                if all(member.is_over for member in batch):
                    break
                await asyncio.sleep(0)  # the next step may block the loop, and these items should leave first


def _first_argument(member: _Member) -> Any:
    return next(iter((*member.args, *member.kwargs.values())))


def _paired(batch: list[_Member], results: Any) -> zip[tuple[_Member, Any]]:
    is_list = hasattr(results, "__len__") and not isinstance(results, str | bytes | dict)
    if not is_list or len(results) != len(batch):
        got = len(results) if is_list else f"a {type(results).__name__}"
        raise RayServeException(f"a batch of {len(batch)} needs a list of as many results, and got {got}")
    return zip(batch, results, strict=True)


class _Batcher:
    def __init__(self, function: Callable[..., Any], settings: _Settings) -> None:
        self._function = function
        self._settings = settings
        self._queues: dict[Hashable, _Queue] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {"_function": self._function, "_settings": self._settings, "_queues": {}}

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        return signature_of(self._function)

    def submit(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = self._signature.bind(*args, **kwargs)
        own = call.args[:1] if call.args and self._is_owner(call.args[0]) else ()
        key = asyncio.get_running_loop(), *map(id, own)
        if key not in self._queues:
            function = functools.partial(self._function, *own)
            self._queues[key] = _Queue(function, self._settings, lambda: self._queues.pop(key))
        self._queues[key].add(member := _Member(call.args[len(own) :], call.kwargs))
        return contextlib.aclosing(member.read())

    def _is_owner(self, first: object) -> bool:
        """Whether a call's first argument is the instance or class whose method this is."""
        if next(iter(self._signature.parameters)) in ("self", "cls"):
            return True
        owner = self._function.__qualname__.split(".")[-2:-1]
        classes = (first if isinstance(first, type) else type(first)).__mro__
        return any(cls.__name__ in owner for cls in classes)


def batch(
    function: Callable[..., Any] | None = None,
    /,
    max_batch_size: int = 10,
    batch_wait_timeout_s: float = 0.01,
    max_concurrent_batches: int = 1,
    batch_size_fn: Callable[[list[Any]], float] | None = None,
) -> Any:
    """Callers pass single values to an `async def` that takes a list for each and returns a list.

    One that yields lists streams to each caller. `StopIteration` in a list ends that caller's stream.
    """
    _Settings(max_batch_size, batch_wait_timeout_s, max_concurrent_batches, batch_size_fn)  # checks them

    def decorate(function: Callable[..., Any]) -> Any:
        if not (inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)):
            raise TypeError(
                f"@serve.batch goes on an `async def`, and takes its options by name: got {function!r}"
            )
        settings = _Settings(max_batch_size, batch_wait_timeout_s, max_concurrent_batches, batch_size_fn)
        batcher = _Batcher(function, settings)

        async def call(*args: Any, **kwargs: Any) -> Any:
            async with batcher.submit(args, kwargs) as results:
                return await anext(results)

        async def stream(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
            async with batcher.submit(args, kwargs) as results:
                async for result in results:
                    yield result

        wrapper = functools.wraps(function)(stream if inspect.isasyncgenfunction(function) else call)
        vars(wrapper).update(
            set_max_batch_size=settings.set_max_batch_size,
            set_batch_wait_timeout_s=settings.set_batch_wait_timeout_s,
            _get_max_batch_size=lambda: settings.max_batch_size,
            _get_batch_wait_timeout_s=lambda: settings.batch_wait_timeout_s,
        )
        return wrapper

    return decorate if function is None else decorate(function)
