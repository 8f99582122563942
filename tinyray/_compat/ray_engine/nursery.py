"""`nursery()` on Ray. A thread watches what the block started, and ends it with Ray's cancel and kill."""

from __future__ import annotations

import contextlib
import math
import threading
import time
import weakref
from collections import deque
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self

import ray
import trio

from tinyray._compat.ray_engine.errors import translated
from tinyray._core_worker.nursery import raise_outcome
from tinyray._core_worker.scopes import Aborted
from tinyray._core_worker.waiting import new_wakeup

POLL_SECONDS = 0.05

_current: ContextVar[RayNursery | None] = ContextVar("nursery", default=None)


class ReadAhead:
    """Ray puts a generator's error only in its last item, so a nursery reads ahead of the user."""

    def __init__(self, raw: Any) -> None:
        self.raw = raw
        self.ahead: deque[Any] = deque()
        self.last: Any = None
        self._lock = threading.Lock()

    def read(self) -> bool | None:
        """Whether there was another item. None if that is not known yet."""
        with self._lock:
            if not ray.wait([self.raw], timeout=0, fetch_local=False)[0]:
                return None
            if (ref := next(self.raw, None)) is not None:
                self.last = ref
                self.ahead.append(ref)
            return ref is not None


@dataclass(eq=False)
class Call:
    raw: Any  # a ref that is ready when the call has ended
    actor: Any
    proxies: list[weakref.ref[Any]]
    items: ReadAhead | None = None
    error: BaseException | None = None
    is_delivered: bool = False
    is_shared: bool = False  # a ref to it has left this process

    @property
    def is_unreachable(self) -> bool:
        """No ref to the call is left, so nobody can fetch its error."""
        return not self.is_shared and all(proxy() is None for proxy in self.proxies)


def current() -> RayNursery | None:
    """The nursery that the caller is in. If that has failed, the caller is unwound."""
    nursery = _open()
    if nursery and nursery.is_stopping:
        raise Aborted
    return nursery


def _open() -> RayNursery | None:
    nursery = _current.get()
    while nursery and nursery.body_ended:  # an async task may outlive the block that it was made in
        nursery = nursery.outer
    return nursery


def adopt_call(result: Any, actor: Any = None) -> None:
    proxies = result if isinstance(result, list) else [result]
    if result is not None and (nursery := _open()):
        raw = proxies[0]._raw
        call = Call(raw, actor, [weakref.ref(proxy) for proxy in proxies])
        if isinstance(raw, ray.ObjectRefGenerator):
            call.raw, call.items = raw.completed(), proxies[0]._ahead
        for proxy in proxies:
            proxy._call = call
        nursery.pending[call] = None


def adopt_actor(actor: Any) -> None:
    if nursery := _open():
        nursery.actors.append(actor)


async def until_done(future: Future[Any], *, shielded: bool = False) -> None:
    wake, woken = new_wakeup()
    future.add_done_callback(lambda _: wake())
    if nursery := current():
        nursery.stopped.add_done_callback(lambda _: wake())
    with trio.CancelScope(shield=shielded) if trio.lowlevel.in_trio_task() else contextlib.nullcontext():
        await woken()
    current()


def end_actors(actors: list[Any], grace: float) -> None:
    """Ray runs an actor's exit hooks only after the calls that it has been sent."""
    if endings := [actor.__ray_terminate__.remote() for actor in actors]:
        ray.wait(endings, num_returns=len(endings), timeout=grace)
    for actor in actors:
        ray.kill(actor)


class RayNursery:
    def __init__(self, timeout: float | None, grace: float) -> None:
        self.outer: RayNursery | None = None
        self.pending: dict[Call, None] = {}
        self.actors: list[Any] = []
        self.body_ended = False
        self.stopped: Future[None] = Future()
        self._timeout, self._grace = timeout, grace
        self._failed: list[Call] = []
        self._body_failed = self._timed_out = self._woke_body = False
        self._ended: Future[None] = Future()

    @property
    def is_stopping(self) -> bool:
        return self.stopped.done() or (self.outer is not None and self.outer.is_stopping)

    def __enter__(self) -> Self:
        if not self._ended.running() and not self._ended.done():
            self._ended.set_running_or_notify_cancel()
            self.outer = _open()
            _current.set(self)
            threading.Thread(target=self._run, name="tinyray-nursery", daemon=True).start()
            return self
        raise RuntimeError("a nursery can be entered only once: call tinyray.nursery() again")

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._end_body(error)
        try:
            while not self._ended.done():
                self._pause()
        except BaseException as interrupt:
            self._end_body(error := interrupt)
            self._ended.exception()
        self._raise(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._end_body(error)
        _current.set(None)  # nothing cuts these waits short
        try:
            await until_done(self._ended)
        except BaseException as interrupt:
            self._body_failed, error = True, error or interrupt
            await until_done(self._ended, shielded=True)
        _current.set(self.outer)
        self._raise(error)

    def _pause(self) -> None:
        """Wait in Ray if possible, since that lends a task's CPU to the tasks that it waits for."""
        if calls := list(self.pending):
            ray.wait([call.raw for call in calls], num_returns=len(calls), timeout=POLL_SECONDS)
        with contextlib.suppress(TimeoutError):
            self._ended.exception(POLL_SECONDS / 10)

    def _end_body(self, error: BaseException | None) -> None:
        _current.set(self.outer)
        self._woke_body = self._woke_body or (self.is_stopping and not self.body_ended)
        self._body_failed = self._body_failed or error is not None
        self.body_ended = True

    def _raise(self, body_error: BaseException | None) -> None:
        failures = [call.error for call in self._failed if call.error and not call.is_delivered]
        raise_outcome(body_error, self._woke_body, failures, self._timeout if self._timed_out else None)
        self._ended.result()
        current()

    def _run(self) -> None:
        try:
            self._supervise()
            self._ended.set_result(None)
        except BaseException as error:
            self._ended.set_exception(error)

    def _supervise(self) -> None:
        deadline = math.inf if self._timeout is None else time.monotonic() + self._timeout
        while not self._timed_out:
            was_body_over = self.body_ended
            self._collect(POLL_SECONDS)
            unseen = [call for call in self._failed if not call.is_delivered]
            if (
                self._body_failed
                or self.is_stopping
                or any(was_body_over or c.is_unreachable for c in unseen)
            ):
                break
            if was_body_over and not self.pending:
                return end_actors(self.actors, self._grace)
            self._timed_out = time.monotonic() >= deadline
        self.stopped.set_result(None)
        while True:  # the body may start more until it has been unwound
            was_body_over = self.body_ended
            self._abort()
            if was_body_over:
                return None
            time.sleep(POLL_SECONDS)

    def _collect(self, seconds: float) -> None:
        calls = {call.raw: call for call in list(self.pending)}
        if not calls:
            return time.sleep(seconds / 10)
        for call in calls.values():
            while call.items and call.is_unreachable and call.items.read():  # or back-pressure would stop it
                call.items.ahead.clear()
        for raw in ray.wait(list(calls), num_returns=len(calls), timeout=seconds, fetch_local=False)[0]:
            call = calls[raw]
            del self.pending[call]
            try:
                ray.get(raw)  # Ray has no other way to tell whether a call failed
                if call.items:
                    while call.items.read():
                        pass
                    ray.get(call.items.last or [])
            except ray.exceptions.TaskCancelledError:
                pass
            except BaseException as error:
                if not self.stopped.done():
                    call.error = translated(error)
                    self._failed.append(call)
        return None

    def _abort(self) -> None:
        calls, actors = list(self.pending), self.actors[:]
        del self.actors[: len(actors)]
        busy = [call.actor for call in calls]
        for call in calls:
            ray.cancel(call.raw)
        for actor in actors:
            if actor in busy:
                ray.kill(actor)
        end_actors([actor for actor in actors if actor not in busy], self._grace)
        self._collect(self._grace if calls else 0)
        for call in calls:
            if call in self.pending and call.actor is None:
                ray.cancel(call.raw, force=True)
        self._collect(self._grace if calls else 0)
        for call in calls:  # one that runs in somebody else's actor cannot be ended
            self.pending.pop(call, None)
