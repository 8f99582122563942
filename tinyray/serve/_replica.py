"""The actor that runs one copy of a deployment. It decides which requests run, and when."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import gc
import logging
import os
from collections.abc import AsyncIterator, Sequence
from time import monotonic
from typing import Any

import tinyray
from tinyray.actor import ActorHandle
from tinyray.serve import _state
from tinyray.serve._asgi import Message
from tinyray.serve._calls import Arguments, Header, split_arguments
from tinyray.serve._context import ReplicaContext, RequestContext, new_id, set_process_replica
from tinyray.serve._handler import Handler
from tinyray.serve._logs import Log
from tinyray.serve._multiplexing import models_of, unload_models
from tinyray.serve._options import DeploymentOptions
from tinyray.serve._packing import unpack
from tinyray.serve._recorder import DEPLOYMENT, Recorder
from tinyray.serve._relay import ProxyLink, Relay
from tinyray.serve._table import Refusal
from tinyray.serve._waiting import Changes, LoopThread, spawn, within

_UNREAD_ITEMS = 32  # a generator waits for a handle that is this far behind

logger = logging.getLogger("tinyray.serve")


class Replica:
    def __init__(self, part_id: str, options: DeploymentOptions, context: ReplicaContext) -> None:
        from tinyray.serve import _http  # so that only replicas load Starlette

        _http.make_requests_picklable()
        context.replica_tag = new_id()[:8]
        set_process_replica(context)
        source = {"application": context.app_name, "deployment": options.name, "replica": context.replica_tag}
        self._recorder = Recorder(Log(options.logging_config, **source), DEPLOYMENT)
        self._http = _http
        self._part_id = part_id
        self._options = options
        self._context = context
        self._handler = Handler(context, options.max_ongoing_requests)
        self._starting: asyncio.Task[None] | None = None
        self._room = asyncio.Semaphore(options.max_ongoing_requests)
        self._ongoing = 0  # requests that run or wait for room
        self._taken: set[str] = set()  # the ids of the ongoing calls from handles
        self._links: dict[str, ProxyLink] = {}
        self._next_check = 0.0
        self._is_closed = False
        self._changes = Changes()

    async def identify(self) -> tuple[str, int]:
        return tinyray.get_runtime_context().get_node_id(), os.getpid()

    async def start(self) -> None:
        """A later controller calls it again."""
        self._starting = self._starting or spawn(self._construct())
        await asyncio.shield(self._starting)
        await self.check(self._context.world_size)

    async def check(self, world_size: int) -> int:
        """Return how many requests it has."""
        if self._is_closed:
            raise RuntimeError("the replica is draining")
        self._context.world_size = world_size
        if monotonic() >= self._next_check:
            seconds = self._options.health_check_timeout_s
            await within(seconds, "check_health() did not return", self._handler.check_health())
            self._next_check = monotonic() + self._options.health_check_period_s
        return self._ongoing

    async def ping(self, proxy: tuple[str, ActorHandle[Any]] | None) -> list[str]:
        """Return the ids of its models."""
        if proxy and not (link := self._link(proxy[0])).actor.done():
            link.connect(proxy[1]).add_done_callback(lambda _: self._links.pop(proxy[0]))
        return models_of(self._context)

    async def has_taken(self, call_id: str) -> bool:
        return call_id in self._taken

    async def close(self) -> None:
        self._is_closed = True

    async def drain(self) -> None:
        await self._changes.until(lambda: not self._ongoing)
        await self.__ray_shutdown__()

    async def __ray_shutdown__(self) -> None:
        self._recorder.flush()
        await unload_models(self._context)
        await self._handler.close()
        self._starting = None
        gc.collect()  # so that the files that the instance held are flushed
        if "_pusher" in vars(self):
            vars(self).pop("_pusher").stop()

    async def call(self, must_take: bool, header: Any, arguments: Any, places: Any, /, *late: Any) -> Any:
        """`late` holds the values of refs and responses, which belong at `places` among the arguments."""
        if refusal := self._refusal(must_take):
            return refusal
        async with self._running(header := Header(*header)):
            args, kwargs = split_arguments(_merged(arguments, places, late))
            return await self._handler.call(header.method, args, kwargs)

    @tinyray.method(_generator_backpressure_num_objects=_UNREAD_ITEMS)
    async def stream(
        self, must_take: bool, header: Any, arguments: Any, places: Any, /, *late: Any
    ) -> AsyncIterator[Any]:
        """Its first item is a refusal, or None."""
        if refusal := self._refusal(must_take):
            yield refusal
            return
        async with self._running(header := Header(*header)):
            yield None
            args, kwargs = split_arguments(_merged(arguments, places, late))
            items = await self._handler.stream(header.method, args, kwargs)
            async with contextlib.aclosing(items):
                async for item in items:
                    yield item

    async def http(
        self, must_take: bool, origin: tuple[str, int, str, str, str], scope: Message, body: bytes | None
    ) -> Refusal | list[Message]:
        """Return the messages of the response that have not been pushed to the proxy."""
        if refusal := self._refusal(must_take):
            return refusal
        proxy_id, ticket, *details = origin
        link, call = self._link(proxy_id), asyncio.current_task()
        assert call
        relay, request = Relay(link, ticket, body), RequestContext(self._context, *details)
        began, status = monotonic(), None
        link.requests.add(call)
        try:
            await self._enter(request)
            messages = await self._http.answer(self._handler, scope, relay, request)
            status = relay.status or 500
            return messages
        finally:
            link.requests.remove(call)
            words = (
                scope.get("method", "WEBSOCKET"),
                scope["raw_path"].decode("latin-1"),
                status or "CANCELLED",
            )
            self._record(request, began, relay.has_failed or (status or 0) >= 500, *words)

    async def _construct(self) -> None:
        await self._handler.construct(unpack(await asyncio.to_thread(_state.load_code, self._part_id)))

    def _refusal(self, must_take: bool) -> Refusal | None:
        """What waits here is bounded: no router sends more than `max_ongoing_requests` at once."""
        if self._is_closed:
            return Refusal.CLOSED
        return Refusal.FULL if self._room.locked() and not must_take else None

    async def _enter(self, request: RequestContext) -> None:
        """Wait for a place, which the request keeps until it ends."""
        self._ongoing += 1
        try:
            await self._room.acquire()
        except asyncio.CancelledError:
            self._leave()
            raise
        request.begin(self._room.release, self._leave)

    @contextlib.asynccontextmanager
    async def _running(self, header: Header) -> AsyncIterator[None]:
        request = RequestContext(self._context, header.request_id, header.route, header.model_id)
        began, outcome = monotonic(), "CANCELLED"
        self._taken.add(header.call_id)
        try:
            await self._enter(request)
            yield
            outcome = "OK"
        except Exception:
            outcome = "ERROR"
            logger.exception("%s failed", header.method)
            raise
        finally:
            self._taken.discard(header.call_id)
            request.end(is_cancelled=outcome == "CANCELLED")
            self._record(request, began, outcome == "ERROR", "CALL", header.method, outcome)

    def _leave(self) -> None:
        self._ongoing -= 1
        if self._is_closed:
            self._changes.notify()

    def _record(self, request: RequestContext, began: float, has_failed: bool, *words: object) -> None:
        tags = self._context.app_name, self._options.name, request.route
        line: Any = request.request_id, request.route, *words
        self._recorder.add(tags, monotonic() - began, has_failed, line)

    def _link(self, proxy_id: str) -> ProxyLink:
        if proxy_id not in self._links:
            self._links[proxy_id] = ProxyLink(self._pusher)
        return self._links[proxy_id]

    @functools.cached_property
    def _pusher(self) -> LoopThread:
        return LoopThread("tinyray-serve-push")


def _merged(arguments: Arguments, places: Sequence[int | str], values: Sequence[Any]) -> Arguments:
    return arguments | dict(zip(places, values, strict=True)) if places else arguments
