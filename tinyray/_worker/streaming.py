"""Sends a generator's items to its caller one by one, no faster than back-pressure allows."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

from tinyray._core_worker.blocking import BlockingClient
from tinyray._core_worker.futures import finished
from tinyray._core_worker.ref import DynamicObjectRefGenerator
from tinyray._core_worker.values import pickle_or_explain
from tinyray._model.ids import object_id
from tinyray._model.payloads import Payload, result_key
from tinyray._wire import messages as m
from tinyray._wire.calls import ITEM
from tinyray._wire.directory import PeerDied
from tinyray._worker.inbox import Call


class Streamer:
    def __init__(self, client: BlockingClient, call: Call, flush: Callable[[Call], None]) -> None:
        self._client = client
        self._call = call
        self._flush = flush
        self._sent = 0
        self._consumed: int | None = 0 if call.spec.backpressure else None  # None: it does not matter

    def run(self, items: Any) -> object:
        """Return the call's own result."""
        client = self._client
        if self._call.spec.yields == "dynamic":
            return DynamicObjectRefGenerator([client.values.put(item) for item in items])
        with contextlib.closing(self._checked(items)):
            for item in items:
                self._send(item)
                del item
                if self._sent == self._call.spec.most_items:
                    break
                if self._is_ahead:
                    with client.lending_cpu():
                        client.loop.run(self._await_reader)
        return None

    async def run_async(self, items: Any) -> object:
        if not inspect.isasyncgen(items):
            items = _as_async(self._checked(items))
        async with contextlib.aclosing(items):
            if self._call.spec.yields == "dynamic":
                return DynamicObjectRefGenerator([self._client.values.put(item) async for item in items])
            async for item in items:
                self._send(item)
                del item
                if self._sent == self._call.spec.most_items:
                    break
                if self._is_ahead:
                    errand = self._client.loop.submit(self._await_reader)
                    try:
                        await finished(errand)
                    finally:
                        errand.cancel()
        return None

    def _checked(self, items: Any) -> Any:
        if not inspect.isgenerator(items):
            raise ValueError(
                f'num_returns="streaming" needs a function that yields, not one that returns {items!r}'
            )
        return items

    @property
    def _is_ahead(self) -> bool:
        return self._consumed is not None and self._sent - self._consumed >= self._call.spec.backpressure

    async def _await_reader(self) -> None:
        call = self._call
        request = m.AwaitConsumed(call.task_id, self._sent - call.spec.backpressure + 1)
        try:
            self._consumed = await self._client.directory.call_peer(call.caller.peer, request)
        except PeerDied:
            self._consumed = None

    def _send(self, item: object) -> None:
        client, call = self._client, self._call
        if call.caller.is_gone:
            raise ConnectionError("the generator's caller has gone")
        pickled = pickle_or_explain(item, "an item of ", call.spec.name)
        payload: Payload
        if isinstance(pickled, bytes):
            payload, refs = pickled, []
        else:
            key = result_key(object_id(call.task_id, self._sent + 1), call.attempt)
            payload, refs = client.values.result(pickled, key, call.caller.peer), pickled.refs
        with client.guard:  # a cancel must not cut a frame in half
            loan = client.ownership.lend(call.caller.peer, call.caller.number, refs) if refs else 0
            call.caller.link.send((call.ticket, ITEM, (payload,), self._sent, loan, 0))
        self._sent += 1
        self._flush(call)


async def _as_async(items: Any) -> Any:
    with contextlib.closing(items):
        for item in items:
            yield item
