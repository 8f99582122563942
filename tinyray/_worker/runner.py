"""A worker's main thread: it reads calls from its sockets and runs them, or hands them to threads."""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from time import perf_counter, sleep, time
from types import FrameType
from typing import Any, NoReturn

import trio

from tinyray._core_worker.bequest import bequeath, has_bequest
from tinyray._core_worker.blocking import BlockingClient
from tinyray._model.claims import Claims
from tinyray._wire import messages as m
from tinyray._wire.channel import SocketChannel
from tinyray._wire.switchboard import Switchboard
from tinyray._worker.concurrency import serve_on_threads
from tinyray._worker.control import Control
from tinyray._worker.execution import Executor, Outcome
from tinyray._worker.inbox import Call, Caller, Inbox
from tinyray._worker.streaming import Streamer
from tinyray._worker.tracebacks import describe
from tinyray.exceptions import RaySystemError

_MAX_QUEUED_CALLS = 10_000  # the rest wait in their sockets and with their callers
_READ_AGAIN_SECONDS = 0.005  # even with calls queued: for other callers' sake, and to notice who left
_SLOW_CALLER_SECONDS = 1.0
_MAX_BACKLOG_BYTES = 32 << 20  # past this, a caller that does not read slows its calls to a crawl
_RESIGNAL_SECONDS = 0.05


class MainThread:
    def __init__(self, client: BlockingClient, claims: Claims) -> None:
        self.client = client
        self.inbox = Inbox(client, claims, time)
        self.executor = Executor(client, self.inbox)
        self.control = Control(client, self.inbox, self)
        self.lock = threading.Lock()
        self.board = Switchboard(client.loop, self.lock)
        self.is_exiting = False
        self._callers: dict[Caller, SocketChannel] = {}
        self._construction: m.ConstructActor | None = None
        self._interruptible: Call | None = None
        self._thread = threading.main_thread().ident or 0
        self._pid = os.getpid()
        client.on_blocked = self.inbox.count_blocked

    # These run on the trio thread.

    async def attend(self, channel: SocketChannel) -> None:
        caller = Caller(self.inbox, channel)
        self._callers[caller] = channel
        try:
            await self.board.attend(channel, caller.on_frames, caller.on_end)
        finally:
            del self._callers[caller]

    def construct(self, request: m.ConstructActor) -> None:
        self._construction = request
        self.wake()

    def exit(self) -> None:
        self.is_exiting = True
        self.wake()

    def wake(self) -> None:
        with self.lock:
            self.board.wake()

    def _interrupt(self) -> None:
        call = self._interruptible
        signal.pthread_kill(self._thread, signal.SIGINT)
        self.client.loop.spawn(self._insist, call)

    async def _insist(self, call: Call | None) -> None:
        """A signal that comes just before a blocking system call does not end that call."""
        await trio.sleep(_RESIGNAL_SECONDS)
        if call and call is self._interruptible:
            self._interrupt()

    # The rest run on the main thread, or on an actor's threads.

    def run(self) -> NoReturn:
        signal.signal(signal.SIGINT, self._on_interrupt)
        self.serve()

    def serve(self) -> NoReturn:
        self._serve_one_at_a_time()
        if (request := self._construction) and not self.is_exiting:
            self._construction = None
            self._host_actor(request)
        self._leave()

    def read(self, seconds: float, queued_elsewhere: int = 0) -> bool:
        """False, and at once, if the queue has no room."""
        if len(self.inbox.queue) + queued_elsewhere >= _MAX_QUEUED_CALLS:
            return False
        events = self.board.poll(seconds)
        with self.lock:
            self.board.read(events)
        return True

    def _serve_one_at_a_time(self) -> None:
        inbox, families = self.inbox, self.client.families
        read_at = 0.0
        while not self.is_exiting and not self._construction:
            if call := inbox.take():
                families.only_call = call
                now = self.execute(call)
                families.only_call = call = None
                if inbox.queue and now - read_at > _READ_AGAIN_SECONDS:
                    read_at = now
                    while self.read(0) and self.board.has_unread():
                        pass
            else:
                self.read(-1)

    def execute(self, call: Call) -> float:
        started = perf_counter()
        outcome = self._attempt(call)
        return self.answer(call, outcome, started)

    def answer(self, call: Call, outcome: Outcome | None, started: float) -> float:
        """Return the time. A call with no outcome has ended its actor, and fails with it."""
        now = perf_counter()
        if outcome is None:
            del self.inbox.running[call.task_id]
            return now
        self.inbox.answer(call, outcome[0], outcome[1], now - started, outcome[2])
        if call.caller.is_slow or call.caller.link.backlog:
            self.flush(call)
        return now

    def flush(self, call: Call) -> None:
        """What comes next may hold the GIL or crash, and must not hold back what has been sent."""
        caller = call.caller
        if not caller.link.backlog:
            caller.is_slow = False
        elif (channel := self._callers.get(caller)) and (
            not caller.is_slow or channel.backlog > _MAX_BACKLOG_BYTES
        ):
            caller.is_slow = not channel.flush(_SLOW_CALLER_SECONDS)

    def _attempt(self, call: Call) -> Outcome | None:
        try:
            function, args, kwargs = self.executor.prepare(call)
            if call.terms:
                try:
                    self._interruptible = call
                    call.interrupt = self._interrupt
                    if call.cancelled:
                        self._on_interrupt()
                    value = function(*args, **kwargs)
                    if call.spec.yields:
                        value = Streamer(self.client, call, self.flush).run(value)
                finally:
                    self._interruptible = call.interrupt = None
            else:
                value = function(*args, **kwargs)
                if call.spec.yields:
                    value = Streamer(self.client, call, self.flush).run(value)
            if self.client.ended:
                self.leave_if_forked()
            return self.executor.returned(call, value)
        except BaseException as error:
            return self.raised(call, error)

    def raised(self, call: Call, error: BaseException) -> Outcome | None:
        if isinstance(error, SystemExit):
            self._obey_exit(error)
            return None
        self.leave_if_forked(1)
        return self.executor.raised(call, error)

    def leave_if_forked(self, code: int = 0) -> None:
        """A child that the user's code forked must not go on as a second worker."""
        if self.client.ended and os.getpid() != self._pid:
            os._exit(code)

    def _on_interrupt(self, number: int = 0, frame: FrameType | None = None) -> None:
        """At most once, and only in the task that was cancelled."""
        call = self._interruptible
        if call and call.cancelled:
            self._interruptible = None
            if call.family:
                call.family.is_stopping = False
            raise KeyboardInterrupt

    def _obey_exit(self, request: SystemExit) -> None:
        code = request.code if isinstance(request.code, int) else int(request.code is not None)
        self.leave_if_forked(code)
        if code or not self.client.actor:
            self._end_process(code)
        self.is_exiting = True
        self.client.loop.run(self.control.announce_exit)
        self.wake()

    def _host_actor(self, request: m.ConstructActor) -> None:
        spec = request.spec
        self.client.actor = spec, request.incarnation
        self.client.on_blocked = None  # an actor keeps its CPUs
        self.executor.enter_lease(request.terms)
        if spec.async_backend:
            from tinyray._worker.async_actors import host

            host(self, request)
        elif self._run_constructor(request) and (spec.max_concurrency > 1 or spec.concurrency_groups):
            serve_on_threads(self, spec)
        else:
            self._serve_one_at_a_time()

    def _run_constructor(self, request: m.ConstructActor) -> bool:
        with self.constructing(request):
            self.executor.construct(request.spec.code, request.arguments)
        return self.executor.instance is not None

    @contextlib.contextmanager
    def constructing(self, request: m.ConstructActor) -> Iterator[None]:
        failure = None
        try:
            yield
        except SystemExit as error:
            self.executor.instance = None
            self._obey_exit(error)
            self._leave()
        except BaseException as error:
            self.executor.instance = None
            failure = "\n" + describe(error, f"{request.spec.class_name}.__init__", self.client.node.ip)
        self.control.constructed(failure)

    @contextlib.contextmanager
    def _open_pool(self, count: int) -> Iterator[Callable[[Callable[[], None]], object]]:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(count, thread_name_prefix="actor") as threads:
            yield threads.submit

    def shutdown_hook(self) -> Any:
        """Call the actor's `__ray_shutdown__`, once. An async one is for the caller to await."""
        instance, self.executor.instance = self.executor.instance, None
        hook = getattr(instance, "__ray_shutdown__", None)
        return hook() if hook else None

    def _leave(self) -> NoReturn:
        """The raylet's deadline bounds all of this."""
        while self.inbox.running:  # their replies wait for owners to record our refs
            sleep(_READ_AGAIN_SECONDS)
        for channel in list(self._callers.values()):
            channel.flush_before_exit(_SLOW_CALLER_SECONDS)
        try:
            self.shutdown_hook()
        except BaseException:
            traceback.print_exc()
        if has_bequest(self.client):
            with contextlib.suppress(RaySystemError):
                self.client.loop.run(bequeath, self.client)
        self._end_process(0, run_hooks=True)

    def _end_process(self, code: int, *, run_hooks: bool = False) -> NoReturn:
        if run_hooks:
            atexit._run_exitfuncs()
            with contextlib.suppress(Exception):
                sys.stdout.flush()
                sys.stderr.flush()
        os._exit(code)
