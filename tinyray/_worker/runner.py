"""A worker's main thread: it reads calls from its sockets and runs them, or hands them to threads."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import gc
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from threading import get_ident
from time import perf_counter, sleep, time
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

import trio

from tinyray._boundary import Deferred, commit, lock, run_queued
from tinyray._core_worker.core_worker import CoreWorker
from tinyray._model.claims import Claims
from tinyray._process.descriptors import has_hung_up
from tinyray._wire import messages as m
from tinyray._wire.channel import SocketChannel
from tinyray._wire.loop import LoopCall
from tinyray._wire.poller import Poller
from tinyray._wire.rpc import Handlers
from tinyray._worker.control import Control
from tinyray._worker.execution import Executor, Outcome
from tinyray._worker.inbox import Call, Caller, Inbox
from tinyray._worker.time_limits import TimeLimits
from tinyray.exceptions import RaySystemError

if TYPE_CHECKING:
    from tinyray._worker.deadlocks import DeadlockFinder

_MAX_QUEUED_CALLS = 10_000  # the rest wait in their sockets and with their callers
_READ_AGAIN_SECONDS = 0.005  # even with calls queued: for other callers' sake, and to notice who left
_SLOW_CALLER_SECONDS = 1.0
_MAX_BACKLOG_BYTES = 32 << 20  # past this, a caller that does not read slows its calls to a crawl
_RESIGNAL_SECONDS = 0.05
_HANDLER_CHECK_SECONDS = 0.002
_LONG_WAIT_SECONDS = 1.0  # after which it may be a deadlock

_call_finalizer = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyObject_CallFinalizer", ctypes.pythonapi))
set_exception = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_ulong, ctypes.py_object)(
    ("PyThreadState_SetAsyncExc", ctypes.pythonapi)
)


class MainThread:
    inbox_class = Inbox

    def __init__(self, core: CoreWorker, claims: Claims) -> None:
        self.core = core
        self.inbox = self.inbox_class(core, claims, time)
        self.executor = _executor_class(core.me.job.is_aliased)(core, self.inbox)
        self.control = Control(core, self.inbox, self)
        self.poller = Poller(core.loop, lock)
        self.is_exiting = False
        self.time_limits = TimeLimits(core, self._time_out)
        self.show_title: Callable[[str], None] = lambda _: None  # a thread in local mode has none
        self.idle_title = "IDLE"
        self._callers: dict[Caller, SocketChannel] = {}
        self.construction: m.ConstructActor | None = None
        self.event_loops: dict[int, Any] = {}  # asyncio's, by thread
        self._constructor_thread: int | None = None
        self._main_thread: int | None = None  # unless this is a thread in local mode
        self._is_watching_waits = False
        self._next_handler_check = 0.0
        self._pid = os.getpid()
        self._has_run_hook = False
        self._announcement: LoopCall[None] | None = None
        self._usual_unraisable_hook = sys.unraisablehook
        core.me.on_blocked, core.me.ask_to_exit = self.inbox.status_changed.ring, self.ask_to_exit
        core.waits.on_wait = self._watch_waits_soon

    def handlers(self) -> Handlers:
        def inspect(request: m.Inspect) -> m.Row:
            report: m.Row = usual[m.Inspect](request)
            for row in report["running"] if self.core.waits.active else ():
                row |= self.deadlocks.describe_wait(bytes.fromhex(row["task_id"]))
            return report

        usual = self.control.handlers()
        return {
            **usual,
            m.Inspect: inspect,
            m.FindBlockers: lambda request: tuple(map(self.deadlocks.blocker_of, request.steps)),
        }

    # These run on the trio thread.

    async def serve_channel(self, channel: SocketChannel) -> None:
        caller = Caller(self.inbox, channel)
        self._callers[caller] = channel
        try:
            await self.poller.receive_from(channel, caller.on_frames, caller.on_end)
        finally:
            del self._callers[caller]

    def construct(self, request: m.ConstructActor) -> None:
        self.construction = request
        self.wake()

    def exit(self) -> None:
        self.is_exiting = True
        self.wake()

    def wake(self) -> None:
        with lock:
            self.poller.wake()

    def _interrupt(self) -> None:
        if isinstance(call := self.core.scopes.only_call, Call):
            self._interrupt_thread(call)

    def _time_out(self, call: Call) -> None:
        call.stops_children = True
        if call.interrupt:
            call.interrupt()
        else:
            self._interrupt_thread(call)
        self.inbox.cancel_children(call.task_id)

    def _interrupt_thread(self, call: Call) -> None:
        """Signal it now, so that a `get` raises the interrupt and not the cancel of a child."""
        self._signal(call)
        self.core.loop.spawn(self._keep_signalling, call)

    async def _keep_signalling(self, call: Call) -> None:
        """Until the call has seen it. A signal can come just before a system call, or be swallowed."""
        while call is self.inbox.running.get(call.task_id):
            await trio.sleep(_RESIGNAL_SECONDS)
            with commit:
                self._signal(call)

    def _signal(self, call: Call) -> None:
        """Call it in a commit, so that the interrupted thread is not in one."""
        if _is_due(call) and call.thread == self._main_thread:
            signal.pthread_kill(call.thread, signal.SIGINT)
        elif _is_due(call):  # only the main thread handles signals
            call.was_interrupted, call.stops_children = True, False
            set_exception(call.thread, KeyboardInterrupt)

    @functools.cached_property
    def deadlocks(self) -> DeadlockFinder:
        from tinyray._worker.deadlocks import DeadlockFinder

        return DeadlockFinder(
            self.core, self.inbox, self._callers, self.event_loops, lambda: self._constructor_thread
        )

    def _watch_waits_soon(self) -> None:
        if not self._is_watching_waits:
            self._is_watching_waits = True
            self.core.loop.spawn(self._watch_waits)

    async def _watch_waits(self) -> None:
        active = self.core.waits.active
        while self._is_watching_waits:
            await trio.sleep(_LONG_WAIT_SECONDS)
            await self._check_long_waits()
            with commit:
                self._is_watching_waits = bool(active)

    async def _check_long_waits(self) -> None:
        for waiter in list(self.core.waits.active):
            if not waiter.is_timed and time() - waiter.since >= _LONG_WAIT_SECONDS:
                await self.deadlocks.check(waiter)

    # The rest run on the main thread, or on an actor's threads.

    def take_over_process(self, shared_fd: int) -> None:
        self._main_thread, self.time_limits.shared_fd = get_ident(), shared_fd
        signal.signal(signal.SIGINT, Deferred(self._on_interrupt))
        sys.unraisablehook = self._on_unraisable

    def _on_unraisable(self, unraisable: sys.UnraisableHookArgs) -> None:
        """Python has dropped an exception, as it does with one from a `__del__`."""
        call, error = self.core.scopes.running_call(), unraisable.exc_value
        if isinstance(error, KeyboardInterrupt) and isinstance(call, Call) and call.was_interrupted:
            call.was_interrupted = False
        elif not (isinstance(error, SystemExit) and self._announcement):
            self._usual_unraisable_hook(unraisable)

    def read(self, seconds: float) -> bool:
        """Wait up to `seconds` for calls, and queue them. Return False at once if the queue is full."""
        if len(self.inbox.queue) >= _MAX_QUEUED_CALLS:
            return False
        if (now := perf_counter()) > self._next_handler_check:
            self._next_handler_check = now + _HANDLER_CHECK_SECONDS
            run_queued()  # a commit, which notices the user's signal handlers
        events = self.poller.poll(seconds)
        with commit if commit.has_handlers else lock:
            self.poller.read(events)
        return True

    def serve_one_at_a_time(self) -> None:
        inbox, scopes = self.inbox, self.core.scopes
        read_at, shown = 0.0, None
        while not self.is_exiting and not self.construction:
            if call := inbox.take():
                if call.spec is not shown:
                    self.show_title((shown := call.spec).name)
                scopes.only_call = call
                now = self.execute(call)
                scopes.only_call = call = None
                if inbox.queue and now - read_at > _READ_AGAIN_SECONDS:
                    read_at = now
                    while self.read(0) and self.poller.has_unread():
                        pass
            else:
                shown = None
                self.show_title(self.idle_title)
                self.read(-1)

    def execute(self, call: Call) -> float:
        started, call.thread = perf_counter(), get_ident()
        outcome = self._attempt(call)
        return self.answer(call, outcome, started)

    def answer(self, call: Call, outcome: Outcome | None, started: float) -> float:
        """Reply, and return the time. A call with no outcome has ended its actor, and gets no reply."""
        now, call.interrupt, call.is_interruptible = perf_counter(), None, False
        if call.spec.timeout:
            outcome = self.time_limits.finish(call, outcome)
        if outcome is None:
            del self.inbox.running[call.task_id]
            return now
        if await_output := self.core.me.await_output:
            await_output()
        self.inbox.answer(call, outcome[0], outcome[1], now - started, outcome[2])
        if call.caller.is_slow or call.caller.link.backlog:
            self.flush(call)
        return now

    def flush(self, call: Call) -> None:
        """Empty the caller's outbox now, since the code that runs next may hold the GIL or crash."""
        caller = call.caller
        if not (channel := self._callers.get(caller)) or not channel.is_writable:
            caller.is_gone = True  # while a generator runs, nobody reads the socket to find that out
        elif not channel.backlog:
            caller.is_slow = False
        elif not caller.is_slow or channel.backlog > _MAX_BACKLOG_BYTES:
            caller.is_slow = not channel.flush(_SLOW_CALLER_SECONDS)

    def _attempt(self, call: Call) -> Outcome | None:
        try:
            function, args, kwargs = self.executor.prepare(call)
            if call.terms or call.spec.timeout:
                if call.spec.timeout:
                    self.time_limits.start(call)
                try:
                    call.is_interruptible = True
                    call.interrupt = self._interrupt if call.terms else None
                    if call.cancelled:
                        self._on_interrupt()
                    value = function(*args, **kwargs)
                    if call.spec.yields:
                        value = self.executor.stream(call, value, self.flush)
                finally:
                    with lock:  # so that nothing is thrown at this thread afterwards
                        call.is_interruptible, call.interrupt = False, None
            else:
                value = function(*args, **kwargs)
                if call.spec.yields:
                    value = self.executor.stream(call, value, self.flush)
            if self.core.me.ended:
                self.leave_if_forked()
            return self.executor.returned(call, value)
        except BaseException as error:
            return self.raised(call, error)

    def raised(self, call: Call, error: BaseException) -> Outcome | None:
        if request := exit_request_in(error):
            self.obey_exit(request)
            return None
        if call.asked_to_exit and self.core.me.job.is_aliased:  # in Ray, no later error counts
            return None
        self.leave_if_forked(1)
        if self.core.me.actor and not call.cancelled and isinstance(error, Exception):
            self._print_if_unheard(call, error)
        return self.executor.raised(call, error)

    def _print_if_unheard(self, call: Call, error: Exception) -> None:
        """An actor can outlive its caller, and then only its log can tell of the error."""
        channel = self._callers.get(call.caller)
        # Nobody reads a socket while the main thread runs a call, so its end may not have been noticed.
        if channel is None or has_hung_up(channel.fileno()):
            with contextlib.suppress(OSError, ValueError):  # the user's code has closed the stream
                text = self.executor.describe(error, call.spec.name)
                print(f"Its caller has gone, and nobody can fetch this error:\n{text}", file=sys.stderr)

    def leave_if_forked(self, code: int = 0) -> None:
        """A child that the user's code forked must not go on as a second worker."""
        if self.core.me.ended and os.getpid() != self._pid:
            os._exit(code)

    def _on_interrupt(self, number: int = 0, frame: FrameType | None = None) -> None:
        """Raise in a task that was cancelled or a call that timed out, once. Ignore any other SIGINT."""
        call = self.core.scopes.only_call
        if isinstance(call, Call) and _is_due(call):
            call.was_interrupted, call.stops_children = True, False
            raise KeyboardInterrupt

    def obey_exit(self, request: SystemExit) -> None:
        code = request.code if isinstance(request.code, int) else int(request.code is not None)
        self.leave_if_forked(code)
        if code or not self.core.me.actor:
            with contextlib.suppress(Exception):  # for the caller's error, which has the last output
                print(self.executor.describe(request, "sys.exit").partition("\n")[2], file=sys.stderr)
            self._end_process(code)
        self.ask_to_exit()

    def ask_to_exit(self) -> None:
        """From any thread, callback or finalizer of an actor's."""
        if call := self.core.scopes.running_call():
            call.asked_to_exit = True
        self._announcement = self._announcement or self.core.loop.submit(self.control.announce_exit)
        self.is_exiting = True
        self.core.loop.call_soon(self.wake)

    @contextlib.contextmanager
    def constructing(self, request: m.ConstructActor) -> Iterator[None]:
        failure, self.idle_title = None, request.spec.class_name
        self.show_title(f"{self.idle_title}.__init__")
        self._constructor_thread = get_ident()
        try:
            yield
        except SystemExit as error:
            self.executor.instance = None
            self.obey_exit(error)
            self.leave()
        except BaseException as error:
            self.executor.instance = None
            failure = "\n" + self.executor.describe(error, f"{request.spec.class_name}.__init__")
        self._constructor_thread = None
        self.show_title(self.idle_title)
        self.control.constructed(failure)

    @contextlib.contextmanager
    def open_pool(self, count: int) -> Iterator[Callable[[Callable[[], None]], object]]:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(count, thread_name_prefix="actor") as threads:
            yield threads.submit

    def shutdown_hook(self) -> Any:
        """Call the actor's `__ray_shutdown__`, once. An async one is for the caller to await."""
        has_run, self._has_run_hook = self._has_run_hook, True
        hook = getattr(self.executor.instance, "__ray_shutdown__", None)
        return hook() if hook and not has_run else None

    def leave(self) -> NoReturn:
        """The raylet's deadline bounds all of this."""
        if self._announcement:
            self._announcement.wait()
        while self.inbox.running:  # their replies wait for owners to record our refs
            sleep(_READ_AGAIN_SECONDS)
        for channel in list(self._callers.values()):
            channel.flush_before_exit(_SLOW_CALLER_SECONDS)
        try:
            self.shutdown_hook()
        except SystemExit:
            pass
        except BaseException:
            traceback.print_exc()
        self._finalize_instance()
        self.core.show_unfetched_failures()
        if self.core.has_records:
            with contextlib.suppress(RaySystemError):
                self.core.loop.run(self.core.archive_records)
        self._end_process(0, run_hooks=True)

    def _finalize_instance(self) -> None:
        """Its `__del__` runs once, whatever still refers to it. Then what only it held is collected."""
        instance, self.executor.instance = self.executor.instance, None
        if instance is not None:
            _call_finalizer(instance)
            del instance
            gc.collect()

    def _end_process(self, code: int, *, run_hooks: bool = False) -> NoReturn:
        if run_hooks:
            atexit._run_exitfuncs()
            with contextlib.suppress(Exception):
                sys.stdout.flush()
                sys.stderr.flush()
        os._exit(code)


def _is_due(call: Call) -> bool:
    is_wanted = call.timed_out or (call.cancelled and call.terms is not None)
    return is_wanted and call.is_interruptible and not call.was_interrupted


def exit_request_in(error: BaseException) -> SystemExit | None:
    """Look inside exception groups too, since a nursery or a task group wraps it in one."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(exit_request_in, error.exceptions)), None)
    return error if isinstance(error, SystemExit) else None


def _executor_class(is_aliased: bool) -> type[Executor]:
    if not is_aliased:
        return Executor
    from tinyray._worker.ray_quirks import RayExecutor

    return RayExecutor
