"""Waiting without blocking: `await ref` under asyncio or trio, and `ref.future()`."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

import trio

from tinyray._core_worker.courier import Courier
from tinyray._core_worker.ref import Ref
from tinyray._model.payloads import Stored
from tinyray._wire.loop import Errand

if TYPE_CHECKING:
    from tinyray._core_worker.blocking import BlockingClient

T = TypeVar("T")


def new_wakeup() -> tuple[Callable[[], None], Callable[[], Awaitable[object]]]:
    """A function that any thread may call, and a wait for that in the caller's own async library."""
    if trio.lowlevel.in_trio_task():
        event, token = trio.Event(), trio.lowlevel.current_trio_token()

        def wake_trio() -> None:
            with contextlib.suppress(trio.RunFinishedError):
                token.run_sync_soon(event.set)

        return wake_trio, event.wait
    if "asyncio" not in sys.modules:
        raise RuntimeError("await works under asyncio or trio; anywhere else, use tinyray.get()")
    loop = sys.modules["asyncio"].get_running_loop()
    future = loop.create_future()

    def wake_asyncio() -> None:
        with contextlib.suppress(RuntimeError):  # the loop is closed
            loop.call_soon_threadsafe(lambda: future.done() or future.set_result(None))

    return wake_asyncio, lambda: future


async def finished(errand: Errand[Any], *, shielded: bool = False) -> None:
    """Only trio needs a shield: asyncio delivers a cancellation once."""
    wake, woken = new_wakeup()
    errand.subscribe(wake)
    with trio.CancelScope(shield=shielded) if trio.lowlevel.in_trio_task() else contextlib.nullcontext():
        await woken()


class Futures:
    def __init__(self, client: BlockingClient) -> None:
        self.courier = Courier("tinyray-futures")
        self._client = client

    async def awaited(self, ref: Ref) -> Any:
        client = self._client
        client.check_usable(ref)
        if ref._payload is None:
            await self.ready(ref)
        if not isinstance(ref._payload, Stored):
            return client.values.of(ref)
        errand = client.loop.submit(client.lineage.open, [ref._payload])
        try:
            await finished(errand)
        except BaseException:
            errand.cancel()
            raise
        return client.values.of(ref, errand.result()[0])

    async def ready(self, ref: Ref) -> None:
        client = self._client
        wake, woken = new_wakeup()
        nursery = client.open_nursery()

        def listener(_: Ref) -> None:
            wake()

        with client.guard:
            if ref._payload is not None:
                return
            client.check_running()
            client.results.listen(ref, listener)
            client.network.watch(+1)
            if nursery:
                nursery.add_sleeper(wake)
        try:
            with client.lending_cpu():
                await woken()
        finally:
            with client.guard:
                client.network.watch(-1)
                client.results.unlisten(ref, listener)
                if nursery:
                    del nursery.sleepers[wake]
        client.open_nursery()

    def of(self, ref: Ref) -> Future[Any]:
        client = self._client
        client.check_usable(ref)
        future: Future[Any] = Future()
        future.object_ref = ref  # type: ignore[attr-defined]
        self.courier.start()

        def fulfil() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(client.values.of_all([ref], None)[0])
                except BaseException as error:
                    future.set_exception(error)

        def listener(_: Ref) -> None:
            client.network.watch(-1)
            self.courier.hand(fulfil)

        with client.guard:
            client.check_running()
            client.network.watch(+1)
            if ref._payload is None:
                client.results.listen(ref, listener)
            else:
                listener(ref)
        return future
