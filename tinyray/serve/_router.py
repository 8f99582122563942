"""Gets each request to a replica. Proxies and handles both use it, and it needs no controller and no head."""

from __future__ import annotations

import asyncio
import enum
import itertools
from collections import OrderedDict
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from tinyray import ObjectRef
from tinyray.actor import ActorHandle
from tinyray.exceptions import ActorDiedError, RayError, RayTaskError
from tinyray.serve._waiting import spawn

_QUEUE_SECONDS = 60
_PING_PERIOD_SECONDS = 0.5
_SILENCE_SECONDS = 2
_MOST_RUNS = 3  # a request that crashes its replica must not crash them all


class BackPressureError(RayError):
    """The request did not run: its queue was full, or no replica took it in time."""


class Refusal(enum.Enum):
    """A replica's answer to a request that it has not run and never will."""

    FULL = 1
    CLOSED = 2


class Route(NamedTuple):
    prefix: str | None
    max_ongoing: int
    max_queued: int
    replicas: tuple[ActorHandle[Any], ...]


Table = dict[str, Route]  # by application
Reply = tuple[int, list[tuple[bytes, bytes]], bytes]  # to an HTTP request: status, headers and body


class _Target:
    def __init__(self, replica: ActorHandle[Any]) -> None:
        self.replica = replica
        self.ongoing = 0
        self.last_turn = 0
        self.is_gone = False
        self.is_silent = False
        self.impatient: set[asyncio.Timeout] = set()  # requests that may be taken elsewhere
        self.was_reached: asyncio.Future[None] = asyncio.Future()


class Router:
    """For one application."""

    def __init__(self, route: Route) -> None:
        self._targets: dict[ActorHandle[Any], _Target] = {}
        self._queue: OrderedDict[asyncio.Future[_Target], Collection[_Target]] = OrderedDict()
        self._turns = itertools.count(1)
        self._is_closed = False
        self.update(route)

    def update(self, route: Route) -> None:
        self.route = route
        earlier = self._targets
        self._targets = {r: earlier.pop(r) if r in earlier else self._add(r) for r in route.replicas}
        for target in earlier.values():
            target.is_gone = True
        self._dispatch()

    def close(self) -> None:
        self._is_closed = True
        self.update(self.route._replace(replicas=()))
        for waiter in self._queue:
            if not waiter.done():
                waiter.set_exception(BackPressureError("the application was deleted"))

    def unreached(self) -> list[asyncio.Future[None]]:
        """The first call on an actor needs the head, and later ones do not."""
        return [t.was_reached for t in self._targets.values() if not t.was_reached.done()]

    async def send(
        self, call: Callable[[ActorHandle[Any], bool], ObjectRef[Any]], *, repeatable: bool
    ) -> Any:
        """`call` takes a replica, and whether that is to wait for room instead of refusing."""
        full: list[_Target] = []
        runs = 0
        may_move = repeatable
        target = self._claim(full) or await self._wait_in_queue(full, is_retry=False)
        while True:
            patience = asyncio.timeout(None)
            try:
                async with patience:
                    if may_move and runs + 1 < _MOST_RUNS:
                        target.impatient.add(patience)
                    answer = await call(target.replica, len(full) + 1 >= len(self._targets))
                if answer is Refusal.FULL:
                    full.append(target)
                elif answer is Refusal.CLOSED:
                    target.is_gone = True
                else:
                    return answer
            except RayTaskError:  # the user's own, whatever other class it has
                raise
            except TimeoutError:
                runs += 1
                may_move = False  # or two replicas that block their loops could trade it for ever
            except RayError as error:
                if isinstance(error, ActorDiedError):
                    target.is_gone = True
                if getattr(error, "may_have_run", True):
                    runs += 1
                    if not repeatable or runs == _MOST_RUNS:
                        raise
            finally:
                target.impatient.discard(patience)
                self._release(target)
            target = self._claim(full) or await self._wait_in_queue(full, is_retry=True)

    def _claim(self, full: Collection[_Target]) -> _Target | None:
        targets = self._responsive() or [target for target in self._targets.values() if not target.is_gone]
        roomy = [target for target in targets if target.ongoing < self.route.max_ongoing]
        if not roomy:
            return None
        chosen = min(roomy, key=lambda target: (target in full, target.ongoing, target.last_turn))
        chosen.ongoing += 1
        chosen.last_turn = next(self._turns)
        return chosen

    def _responsive(self) -> list[_Target]:
        return [target for target in self._targets.values() if not (target.is_gone or target.is_silent)]

    def _release(self, target: _Target) -> None:
        target.ongoing -= 1
        self._dispatch()

    def _dispatch(self) -> None:
        while self._queue:
            waiter, full = next(iter(self._queue.items()))
            if not waiter.done():
                if not (target := self._claim(full)):
                    break
                waiter.set_result(target)
            del self._queue[waiter]

    async def _wait_in_queue(self, full: Collection[_Target], *, is_retry: bool) -> _Target:
        if self._is_closed:
            raise BackPressureError("the application was deleted")
        if not is_retry and len(self._queue) >= self.route.max_queued:
            raise BackPressureError(f"the queue is full: max_queued_requests is {self.route.max_queued}")
        waiter: asyncio.Future[_Target] = asyncio.Future()
        self._queue[waiter] = full
        self._queue.move_to_end(waiter, last=not is_retry)
        try:
            async with asyncio.timeout(_QUEUE_SECONDS):
                return await waiter
        except (TimeoutError, asyncio.CancelledError) as error:
            if not waiter.cancelled() and not waiter.exception():
                self._release(waiter.result())
            if isinstance(error, TimeoutError):
                raise BackPressureError(f"no replica had room within {_QUEUE_SECONDS} s") from None
            raise
        finally:
            self._queue.pop(waiter, None)

    def _add(self, replica: ActorHandle[Any]) -> _Target:
        target = _Target(replica)
        spawn(self._watch(target))
        return target

    async def _watch(self, target: _Target) -> None:
        """Only the head can declare a replica dead, and it may be slow to, or away. Silence comes sooner."""
        while target.ongoing or not target.is_gone:
            ping = spawn(_lives(target.replica))
            while not (await asyncio.wait([ping], timeout=_SILENCE_SECONDS))[0]:
                target.is_silent = True
                self._dispatch()
                while target.impatient and self._responsive():
                    target.impatient.pop().reschedule(0)
            if not target.was_reached.done():
                target.was_reached.set_result(None)
            target.is_silent = False
            target.is_gone |= not ping.result()
            self._dispatch()
            await asyncio.sleep(_PING_PERIOD_SECONDS)


async def _lives(replica: ActorHandle[Any]) -> bool:
    try:
        await replica.identify.remote()
    except (RayError, ValueError) as error:  # the latter once this process's session has ended
        return not isinstance(error, ActorDiedError)
    return True


def follow(routers: dict[str, Router], table: Table) -> None:
    for app in routers.keys() - table.keys():
        routers.pop(app).close()
    for app, route in table.items():
        if app in routers:
            routers[app].update(route)
        else:
            routers[app] = Router(route)
