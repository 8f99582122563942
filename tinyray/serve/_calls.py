"""One call on a handle, from `.remote()` to its outcome."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
from abc import ABC, abstractmethod
from concurrent.futures import CancelledError, Future, InvalidStateError
from typing import Any, NamedTuple

import tinyray
from tinyray import ObjectRef, ObjectRefGenerator
from tinyray.actor import ActorHandle
from tinyray.exceptions import GetTimeoutError, RayError, RayTaskError
from tinyray.serve._context import current_request, new_id
from tinyray.serve._dispatcher import Dispatcher
from tinyray.serve._router import abandon, outcome
from tinyray.serve._table import Key
from tinyray.serve._waiting import finished
from tinyray.serve.exceptions import RequestCancelledError

_IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes})
_POLL_SECONDS = 0.02

Arguments = dict[int | str, Any]  # by position or by name


class Header(NamedTuple):
    """What a replica is told of a call, besides its arguments."""

    call_id: str
    method: str
    request_id: str  # shared with the request that made the call
    route: str
    model_id: str


class Call(ABC):
    """One call on a handle. As an argument of another call, it stands for its result."""

    future: Future[Any]

    def __init__(self, method: str, model_id: str) -> None:
        self._parent = parent = current_request.get()
        call_id = new_id()
        request_id, route = (parent.request_id, parent.route) if parent else ("", "")
        self.header = Header(call_id, method, request_id or call_id, route, model_id)

    def result(self, timeout: float | None = None) -> Any:
        try:
            self.future.exception(timeout)
        except CancelledError:
            raise self.cancellation() from None
        except TimeoutError:
            raise GetTimeoutError(f"{self.header.method} did not answer within {timeout} s") from None
        return self.future.result()

    async def wait(self) -> Any:
        await finished(self.future)
        return self.result()

    def cancellation(self) -> RequestCancelledError:
        return RequestCancelledError(f"request {self.header.request_id} was cancelled")

    @abstractmethod
    def next_item(self) -> Any:
        """The next item of a stream. At its end, raise StopIteration."""

    @abstractmethod
    async def await_item(self) -> Any:
        """The next item of a stream. At its end, raise StopAsyncIteration."""

    @abstractmethod
    def let_run(self) -> None:
        """Let a stream run to its end, since nobody will read it."""

    def _follow(self, future: Future[Any]) -> None:
        self.future = future
        if parent := self._parent:
            parent.calls.add(future)
            future.add_done_callback(parent.calls.discard)


def split_arguments(arguments: Arguments) -> tuple[list[Any], dict[str, Any]]:
    named = {key: value for key, value in arguments.items() if isinstance(key, str)}
    return [arguments[index] for index in range(len(arguments) - len(named))], named


class RemoteCall(Call):
    is_repeatable = False

    def __init__(self, key: Key, method: str, model_id: str, is_stream: bool, arguments: Arguments) -> None:
        super().__init__(method, model_id)
        self.model_id = model_id
        self.ref: ObjectRef[Any] | None = None  # of the latest attempt
        self._replica: ActorHandle[Any] | None = None
        self._is_stream = is_stream
        self._opened: Future[ObjectRefGenerator] | None = Future() if is_stream else None
        # Calls and refs among the arguments, whose values come later.
        self._late: Arguments = {
            key: value for key, value in arguments.items() if isinstance(value, Call | ObjectRef)
        }
        try:
            self._captured = _capture(arguments | dict.fromkeys(self._late))
        except (TypeError, RayError) as error:
            self.future = Future()
            self.future.set_exception(error)
        else:
            # A cancelled request cancels its handler first, and then its calls. In the handler's context,
            # tinyray's recursive cancel could reach a call first, and the handler would see an error.
            context = contextvars.Context() if self._parent else contextvars.copy_context()
            self._follow(context.run(Dispatcher.submit, lambda dispatcher: self._run(dispatcher, key)))
        if is_stream:
            self.future.add_done_callback(self._end_unopened)

    async def _run(self, dispatcher: Dispatcher, key: Key) -> Any:
        try:
            for place, upstream in self._late.items():
                if isinstance(upstream, Call):
                    value = await upstream.wait()
                    self._late[place] = upstream.ref if isinstance(upstream, RemoteCall) else value
            return await dispatcher.send(key, self)
        finally:
            self._captured, self._late = None, {}

    async def attempt(self, replica: ActorHandle[Any], must_take: bool) -> Any:
        arguments = must_take, tuple(self.header), self._captured, tuple(self._late), *self._late.values()
        if not self._is_stream:
            self.ref, self._replica = replica.call.remote(*arguments), replica
            return await outcome(self.ref)
        items = replica.stream.remote(*arguments)
        done = items.completed()
        try:
            if refusal := await (await anext(items)):
                return refusal
            self._open(items)
            del items  # only the reader may hold it, so that dropping it lifts the back-pressure
            return await done
        except asyncio.CancelledError:
            abandon(done)
            raise

    async def final_ref(self) -> ObjectRef[Any]:
        """A replica may refuse the call, so its ref is final only once a replica has taken it."""
        while not self.future.done():
            ref, replica = self.ref, self._replica
            with contextlib.suppress(RayError):  # the call fails likewise
                if (
                    ref
                    and replica
                    and await replica.has_taken.remote(self.header.call_id)
                    and ref is self.ref
                ):
                    return ref
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(finished(self.future), _POLL_SECONDS)
        if self.future.cancelled() or not isinstance(self.future.exception(), RayTaskError | None):
            self.result()
        return self.ref or self.result()

    def items(self) -> ObjectRefGenerator:
        assert self._opened
        try:
            items = self._opened.result()
        except CancelledError:
            self.result()
        if self.future.cancelled():
            raise self.cancellation()
        return items

    async def await_items(self) -> ObjectRefGenerator:
        assert self._opened
        await finished(self._opened)
        return self.items()

    def next_item(self) -> Any:
        ref = next(self.items())
        self.items()  # it may have been cancelled meanwhile
        return tinyray.get(ref)

    async def await_item(self) -> Any:
        ref = await anext(await self.await_items())
        self.items()
        return await ref

    def let_run(self) -> None:
        self._opened = None

    def _open(self, items: ObjectRefGenerator) -> None:
        if opened := self._opened:
            with contextlib.suppress(InvalidStateError):  # cancelled by another thread
                opened.set_result(items)

    def _end_unopened(self, _: object) -> None:
        if opened := self._opened:
            opened.cancel()


def _capture(arguments: Arguments) -> Any:
    """The call is sent later, from another thread, and the caller may change its arguments meanwhile."""
    return arguments if _IMMUTABLE.issuperset(map(type, arguments.values())) else tinyray.put(arguments)
