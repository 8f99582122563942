"""Gets each request to a replica. Proxies and handles both use it, and it needs no controller and no head."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import math
from collections import OrderedDict
from collections.abc import Collection, Iterable
from time import monotonic
from typing import Any, Protocol

import tinyray
from tinyray import ObjectRef
from tinyray.actor import ActorHandle
from tinyray.exceptions import ActorDiedError, RayError, RayTaskError
from tinyray.serve._liveness import is_running
from tinyray.serve._table import Member, Refusal, Route
from tinyray.serve._waiting import Changes, spawn
from tinyray.serve.exceptions import BackPressureError, DeploymentUnavailableError

_QUEUE_SECONDS = 60
_PROXY_QUEUE_LENGTH = 1000
_PING_PERIOD_SECONDS = 0.5
_SILENCE_SECONDS = 2
_MODEL_SECONDS = 1  # how long a request waits for a replica that has its model, before another loads it
_MOST_RUNS = 3


class Request(Protocol):
    model_id: str
    is_repeatable: bool  # it may run again after a replica that may have run it is lost

    async def attempt(self, replica: ActorHandle[Any], must_take: bool) -> Any:
        """With `must_take`, the replica waits for room instead of refusing."""


class _Target:
    def __init__(self, member: Member) -> None:
        self.member = member
        self.ongoing = 0
        self.last_turn = 0
        self.is_gone = False
        self.is_silent = False
        self.models: set[str] = set()  # the models that it has loaded, or has been asked for
        self.asked_for: set[str] = set()  # the models asked for since the last ping was sent
        self.movable: set[asyncio.Timeout] = set()  # expire one to send its request to another replica
        self.was_reached: asyncio.Future[None] = asyncio.Future()


class Router:
    """For one deployment. A proxy gives its id and its handle, through which replicas stream to it."""

    def __init__(self, route: Route, proxy: tuple[str, ActorHandle[Any]] | None = None) -> None:
        self._proxy = proxy
        self._targets: dict[Member, _Target] = {}
        self._queue: OrderedDict[asyncio.Future[_Target], tuple[Collection[_Target], str]] = OrderedDict()
        self._turns = itertools.count(1)
        self._changes = Changes()
        self._is_closed = False
        self._held = 0  # requests that wait outside the queue, for a particular replica
        self._requests = 0
        self._request_seconds = 0.0  # since `_reported_at`
        self._reported_at = self._counted_at = monotonic()
        self.update(route)

    def update(self, route: Route) -> None:
        self.route = route
        earlier = self._targets
        self._targets = {r: earlier.pop(r) if r in earlier else self._add(r) for r in route.replicas}
        for target in earlier.values():
            target.is_gone = True
        self._dispatch()
        while self._queue and (error := self._fatal_error()):
            if not (waiter := self._queue.popitem(last=False)[0]).done():
                waiter.set_exception(error)

    def close(self) -> None:
        self._is_closed = True
        self.update(self.route._replace(replicas=()))

    def unreached(self) -> list[asyncio.Future[None]]:
        """A future for each replica that awaits its first ping. Only that first call needs the head."""
        return [t.was_reached for t in self._targets.values() if not t.was_reached.done()]

    def take_load(self) -> float:
        """The mean number of requests, queued or running, since it was last taken."""
        self._count(0)
        seconds = self._counted_at - self._reported_at
        load = self._request_seconds / seconds if seconds else self._requests
        self._reported_at, self._request_seconds = self._counted_at, 0
        return load

    async def send(self, request: Request) -> Any:
        self._count(+1)
        try:
            if request.model_id:
                await self._wait_for_model(request.model_id)
            return await self._send(request)
        finally:
            self._count(-1)

    async def _send(self, request: Request) -> Any:
        avoided: list[_Target] = []
        runs = 0
        may_move = True
        target = self._claim(avoided, request.model_id) or await self._wait_in_queue(avoided, request, False)
        while True:
            move_away = asyncio.timeout(None)
            crash = None
            try:
                async with move_away:
                    if may_move and request.is_repeatable and runs + 1 < _MOST_RUNS:
                        target.movable.add(move_away)
                    answer = await request.attempt(
                        target.member.actor, len(avoided) + 1 >= len(self._targets)
                    )
                if answer is Refusal.FULL:
                    avoided.append(target)
                elif answer is Refusal.CLOSED:
                    target.is_gone = True
                else:
                    return answer
            except RayTaskError:  # the user's own, whatever other class it has
                raise
            except TimeoutError:
                if not (move_away.expired() and request.is_repeatable):
                    raise
                runs += 1
                may_move = False
            except RayError as error:
                if isinstance(error, ActorDiedError):
                    target.is_gone = True
                if getattr(error, "may_have_run", True):
                    runs += 1
                    if not request.is_repeatable or runs >= _MOST_RUNS:
                        raise
                    if isinstance(error, ActorDiedError) and _is_crash(error):
                        crash, runs = error, _MOST_RUNS - 1
            finally:
                target.movable.discard(move_away)
                self._release(target)
            if crash:
                avoided = await self._wait_for_spare(crash)
            target = self._claim(avoided, request.model_id) or await self._wait_in_queue(
                avoided, request, True
            )

    async def _wait_for_spare(self, crash: ActorDiedError) -> list[_Target]:
        """The request may have caused the crash, so wait until a second crash would leave a replica up.

        Return the replicas that have stayed up, which the request is to avoid.
        """
        survivors = self._live()
        needed = min(2, self.route.size)
        if not await self._hold(lambda: len(self._live()) >= needed or self._fatal_error(), _QUEUE_SECONDS):
            raise crash
        return survivors

    async def _wait_for_model(self, model_id: str) -> None:
        def is_settled() -> bool:
            holders = [target for target in self._responsive() if model_id in target.models]
            if not holders:
                return not self.unreached()
            return any(target.ongoing < self.route.max_ongoing for target in holders)

        if not is_settled() and self._held + len(self._queue) < self._queue_limit:
            await self._hold(is_settled, _MODEL_SECONDS)

    async def _hold(self, condition: Any, seconds: float) -> bool:
        self._held += 1
        try:
            return await self._changes.until(condition, seconds)
        finally:
            self._held -= 1

    def _claim(self, avoided: Collection[_Target], model_id: str) -> _Target | None:
        roomy = [t for t in self._responsive() or self._live() if t.ongoing < self.route.max_ongoing]
        if not roomy:
            return None
        if model_id:
            chosen = min(
                roomy,
                key=lambda t: (t in avoided, 0 if model_id in t.models else 1 + len(t.models), t.ongoing),
            )
            chosen.models.add(model_id)
            chosen.asked_for.add(model_id)
        else:
            chosen = min(roomy, key=lambda t: (t in avoided, t.ongoing, t.last_turn))
        chosen.ongoing += 1
        chosen.last_turn = next(self._turns)
        return chosen

    def _live(self) -> list[_Target]:
        return [target for target in self._targets.values() if not target.is_gone]

    def _responsive(self) -> list[_Target]:
        return [target for target in self._targets.values() if not (target.is_gone or target.is_silent)]

    def _count(self, change: int) -> None:
        now = monotonic()
        self._request_seconds += self._requests * (now - self._counted_at)
        self._requests, self._counted_at = self._requests + change, now

    def _release(self, target: _Target) -> None:
        target.ongoing -= 1
        self._dispatch()

    def _dispatch(self) -> None:
        while self._queue:
            waiter, preferences = next(iter(self._queue.items()))
            if not waiter.done():
                if not (target := self._claim(*preferences)):
                    break
                waiter.set_result(target)
            del self._queue[waiter]
        if self._held:
            self._changes.notify()

    def _fatal_error(self) -> BackPressureError | None:
        if self._is_closed:
            return BackPressureError("the application was deleted")
        return DeploymentUnavailableError(self.route.problem) if self.route.problem else None

    @property
    def _queue_limit(self) -> float:
        """Only a proxy's queue has a default bound, since a handle's is filled by its own process."""
        limit = self.route.max_queued
        if limit is None and self._proxy:
            return _PROXY_QUEUE_LENGTH
        return math.inf if limit is None or limit == -1 else limit

    async def _wait_in_queue(self, avoided: Collection[_Target], request: Request, is_retry: bool) -> _Target:
        if error := self._fatal_error():
            raise error
        if not is_retry and self._held + len(self._queue) >= self._queue_limit:
            raise BackPressureError(f"the queue is full: max_queued_requests is {self._queue_limit}")
        waiter: asyncio.Future[_Target] = asyncio.Future()
        self._queue[waiter] = avoided, request.model_id
        self._queue.move_to_end(waiter, last=not is_retry)
        seconds = _QUEUE_SECONDS + self.route.start_seconds
        try:
            while not (await asyncio.wait([waiter], timeout=seconds))[0]:
                if self._queue_limit < math.inf or not self._live():
                    raise BackPressureError(f"no replica had room within {seconds:g} s")
        except asyncio.CancelledError:
            if waiter.done() and not waiter.exception():
                self._release(waiter.result())
            raise
        finally:
            self._queue.pop(waiter, None)
        return waiter.result()

    def _add(self, member: Member) -> _Target:
        target = _Target(member)
        spawn(self._watch(target))
        return target

    async def _watch(self, target: _Target) -> None:
        """Ping the replica and avoid it while it is silent. The head may be slow to declare it dead."""
        proxy = self._proxy
        while target.ongoing or not target.is_gone:
            ping = spawn(_ping(target, proxy))
            while not (await asyncio.wait([ping], timeout=_SILENCE_SECONDS))[0]:
                target.is_silent = True
                self._dispatch()
                if target.movable and self._responsive() and not await is_running(*target.member[1:]):
                    while target.movable and not ping.done():
                        target.movable.pop().reschedule(0)
            if ping.result():
                proxy = None
            if not target.was_reached.done():
                target.was_reached.set_result(None)
            target.is_silent = False
            self._dispatch()
            await asyncio.sleep(_PING_PERIOD_SECONDS)


async def _ping(target: _Target, proxy: object) -> bool:
    target.asked_for.clear()
    try:
        models = await target.member.actor.ping.remote(proxy)
    except (RayError, ValueError) as error:  # ValueError once this process's session has ended
        target.is_gone |= isinstance(error, ActorDiedError)
        return False
    target.models = {*models, *target.asked_for}
    return True


def _is_crash(error: ActorDiedError) -> bool:
    """Whether the process died by itself, and was not killed or lost with its node."""
    return error.death is None or error.death.cause not in ("node_died", "killed")


def take_loads(routers: Iterable[Router]) -> dict[str, float]:
    loads: dict[str, float] = {}
    for router in routers:
        load = router.take_load()
        if router.route.is_autoscaled:
            loads[router.route.part_id] = loads.get(router.route.part_id, 0) + load
    return loads


async def outcome(ref: ObjectRef[Any]) -> Any:
    """Await a replica's call. If the wait is cancelled, so is the call."""
    try:
        return await ref
    except asyncio.CancelledError:
        abandon(ref)
        raise


def abandon(ref: ObjectRef[Any]) -> None:
    with contextlib.suppress(RayError, ValueError):  # the session has ended
        tinyray.cancel(ref)
