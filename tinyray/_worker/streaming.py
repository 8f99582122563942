"""Sends a generator's items to its caller one by one, no faster than back-pressure allows."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

from tinyray._boundary import commit
from tinyray._core_worker.parts import Parts
from tinyray._core_worker.ref import Ref
from tinyray._core_worker.values import pickle_or_explain
from tinyray._core_worker.waiting import new_wakeup, outcome_of
from tinyray._model.ids import object_id
from tinyray._model.payloads import Payload, result_key
from tinyray._wire import messages as m
from tinyray._wire.calls import ITEM, STOP
from tinyray._wire.directory import PeerDied
from tinyray._worker.inbox import Call


class GeneratorClosed(BaseException):
    """Ends a generator that back-pressure would otherwise pause for ever."""


class Streamer:
    def __init__(self, core: Parts, call: Call, flush: Callable[[Call], None]) -> None:
        self._core = core
        self._call = call
        self._flush = flush
        self._sent = 0
        self._consumed: int | None = 0 if call.spec.backpressure else None  # None: no back-pressure

    def run(self, items: Any) -> None:
        with contextlib.closing(_checked(items)):
            for item in items:
                self.send(*self.pack(item))
                del item
                if self.is_done:
                    break
                if self.is_ahead:
                    with self._core.me.lending_cpu():
                        self._core.loop.run(self.await_reader)
                self.check_open()

    async def run_async(self, items: Any) -> None:
        async with contextlib.aclosing(items := as_async(items)):
            async for item in items:
                self.send(*self.pack(item))
                del item
                if self.is_done:
                    break
                if self.is_ahead:
                    await outcome_of(self._core.loop.submit(self.await_reader))
                elif self._call.cancelled or self._call.timed_out:  # it can be cancelled only at an `await`
                    wake, woken = new_wakeup()
                    wake()
                    await woken()
                self.check_open()

    @property
    def is_done(self) -> bool:
        return self._sent == self._call.spec.most_items

    @property
    def is_ahead(self) -> bool:
        return self._consumed is not None and self._sent - self._consumed >= self._call.spec.backpressure

    def check_open(self) -> None:
        """A call that cannot be interrupted sees its cancel here."""
        call = self._call
        if self._consumed == STOP or (call.cancelled and call.spec.backpressure and not call.interrupt):
            raise GeneratorClosed

    async def await_reader(self) -> None:
        call = self._call
        request = m.AwaitConsumed(call.task_id, self._sent - call.spec.backpressure + 1, call.attempt)
        try:
            self._consumed = await self._core.directory.call_peer(call.caller.peer, request)
        except PeerDied:
            self._consumed = STOP

    def pack(self, item: object) -> tuple[Payload, list[Ref]]:
        call = self._call
        if call.caller.is_gone:
            raise ConnectionError("the generator's caller has gone")
        if await_output := self._core.me.await_output:
            await_output()
        pickled = pickle_or_explain(item, "an item of ", call.spec.name)
        if isinstance(pickled, bytes):
            return pickled, []
        call.unsent_keys = []
        key = result_key(object_id(call.task_id, self._sent + 1), call.attempt)
        return self._core.values.result(pickled, key, call.caller.peer, call.unsent_keys), pickled.refs

    def send(self, payload: Payload, refs: list[Ref]) -> None:
        call, caller = self._call, self._call.caller
        with commit:
            number = self._core.references.pin_reply(caller.peer, caller.number, refs)
            caller.link.send((call.ticket, ITEM, (payload,), self._sent, number, 0))
            call.unsent_keys = None
            self._sent += 1
        self._flush(call)


def _checked(items: Any) -> Any:
    if not inspect.isgenerator(items):
        raise ValueError(
            f'num_returns="streaming" needs a function that yields, not one that returns {items!r}'
        )
    return items


def as_async(items: Any) -> Any:
    async def each() -> Any:
        with contextlib.closing(items):
            for item in items:
                yield item

    return items if inspect.isasyncgen(items) else _checked(items) and each()
