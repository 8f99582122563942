"""Event loops that run on virtual time, and give up the turn between any two rounds of callbacks.

The order of the callbacks within asyncio's loop is left alone, since a real one never varies it. What varies
is the round in which a call arrives, or the result that an `await` is for.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import math
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NoReturn

import trio

from tinyray.testing._explore.activities import Condition, always
from tinyray.testing._explore.clock import UPTIME
from tinyray.testing._explore.scheduler import Scheduler
from tinyray.testing._explore.threads import RunOver
from tinyray.testing._explore.trace import here, place_of
from tinyray.testing._explore.work import current_call


class AsyncioLoop(asyncio.BaseEventLoop):
    _ready: Any
    _scheduled: Any

    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__()
        self._scheduler = scheduler
        self._selector = self
        self.before_round: Callable[[], object] = lambda: None

    def time(self) -> float:
        return UPTIME + self._scheduler.clock.now

    def select(self, timeout: float | None) -> list[Any]:
        timer = None if timeout == 0 or not self._scheduled else self._scheduled[0]
        seconds = timeout if timer is None else timer.when() - self.time()
        is_sleep = getattr(timer and timer._callback, "__name__", "") == "_set_result_unless_cancelled"
        self._scheduler.wait(lambda: self._ready, seconds, self._waits_for, is_sleep=is_sleep)
        self.before_round()
        return []

    def _waits_for(self) -> str:
        places = sorted({_suspended_at(task.get_coro()) for task in asyncio.all_tasks(self)} - {""})
        return f"what it awaits at {', '.join(places)}" if places else ""

    def run_forever(self) -> None:
        try:
            super().run_forever()
        except RunOver:
            for task in asyncio.all_tasks(self):
                task._log_destroy_pending = False  # type: ignore[attr-defined]
                with contextlib.suppress(BaseException):
                    task.get_coro().close()
            raise

    def run_in_executor(self, *call: Any) -> Any:  # type: ignore[override]
        """It runs on a thread of the simulation's, whichever executor is named."""
        (_, func, *args), future = call, self.create_future()

        def deliver(setter: Callable[[Any], object], outcome: object) -> None:
            if not future.done():
                setter(outcome)

        def work() -> None:
            try:
                self.call_soon(deliver, future.set_result, func(*args))
            except Exception as error:
                self.call_soon(deliver, future.set_exception, error)

        process = self._scheduler.current.process
        process.has_threads = True
        self._scheduler.add_thread(process, work)
        return future

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if not self._scheduler.is_over and not isinstance(context.get("exception"), SystemExit):
            super().call_exception_handler(context)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._scheduler.refuse("real I/O on an event loop")

    add_reader = add_writer = _refuse  # type: ignore[assignment]
    sock_connect = sock_recv = sock_accept = sock_sendall = _refuse
    _start_serving = _make_socket_transport = _make_datagram_transport = _make_subprocess_transport = _refuse
    getaddrinfo = create_unix_connection = create_unix_server = subprocess_exec = subprocess_shell = _refuse

    def _ignore(self, *args: object) -> None: ...

    _process_events = _write_to_self = __del__ = _ignore


def _suspended_at(coroutine: Any) -> str:
    place = ""
    while frame := getattr(coroutine, "cr_frame", None):
        place, coroutine = place_of(frame) or place, coroutine.cr_await
    return place.removeprefix(" at ")


class TrioClock:
    """trio asks its clock how long to wait for I/O. This one does the waiting itself."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.is_woken = False
        self.interrupt: BaseException = RunOver()
        self.scope = trio.CancelScope()  # around all that the loop runs
        self._scheduler = scheduler
        self._skipped = 0.0

    def start_clock(self) -> None: ...

    def current_time(self) -> float:
        return self._scheduler.clock.now + self._skipped

    def deadline_to_sleep_time(self, deadline: float) -> float:
        if trio.lowlevel.current_statistics().run_sync_soon_queue_size:
            return 0
        seconds = None if deadline == math.inf else max(0, deadline - self.current_time())
        self._wait(lambda: self.is_woken, seconds)
        return 0

    def before_io_wait(self, timeout: float) -> None:
        """The clock is also a trio instrument, so trio calls this in every round."""
        if not self._scheduler.is_over:
            self._wait(always, None)

    def _wait(self, condition: Condition, seconds: float | None) -> None:
        try:
            self._scheduler.wait(condition, seconds)
        except (RunOver, KeyboardInterrupt) as error:  # trio itself could not unwind from here
            self.interrupt = error
            self.scope.cancel()
            self._skipped += (seconds or 0) * self._scheduler.is_over
        self.is_woken &= condition is always


def run_trio(
    real_run: Callable[..., Any], scheduler: Scheduler, function: Any, *args: Any, **options: Any
) -> Any:
    clock = TrioClock(scheduler)

    async def main() -> Any:
        with clock.scope:
            return await function(*args)
        raise clock.interrupt

    trio._core._run._r.seed(scheduler.new_key())  # trio shuffles the tasks of each round with it
    instruments = [*options.get("instruments", ()), clock]
    return real_run(main, **options | {"clock": clock, "instruments": instruments})


def waker() -> Callable[[Callable[[], object]], object]:
    """Return a `call_soon` for the running loop, which any activity may use."""
    if loop := asyncio._get_running_loop():
        return lambda callback: loop.is_closed() or loop.call_soon(callback)
    token, clock = trio.lowlevel.current_trio_token(), trio.lowlevel.current_clock()
    assert isinstance(clock, TrioClock)

    def call_soon(callback: Callable[[], object]) -> None:
        clock.is_woken = True
        with contextlib.suppress(trio.RunFinishedError):
            token.run_sync_soon(callback)

    return call_soon


def new_event() -> Any:
    return asyncio.Event() if asyncio._get_running_loop() else trio.Event()


async def until(scheduler: Scheduler, condition: Condition, waits_for: Callable[[], str]) -> None:
    call_soon, event, place = waker(), new_event(), here()
    arrival = scheduler.add_action(scheduler.current.process, lambda: call_soon(event.set), condition)
    if call := current_call.get():
        arrival.group = call.origin
    arrival.waits_for = lambda: waits_for() + place
    try:
        await event.wait()
    finally:
        scheduler.remove(arrival)


class ActorLoop:
    """The event loop of an async actor, or of one of its concurrency groups."""

    def __init__(self, scheduler: Scheduler, backend: str, before_round: Callable[[], object]) -> None:
        self._scheduler = scheduler
        self._backend = backend
        self._before_round = before_round
        self.start: Callable[[Callable[[], Awaitable[object]]], object] | None = None

    def serve(self, on_exit_request: Callable[[SystemExit], object]) -> None:
        if self._backend == "trio":
            trio.run(self._serve_trio)
            return
        loop = AsyncioLoop(self._scheduler)
        tasks: set[asyncio.Task[None]] = set()

        def start(work: Callable[[], Awaitable[object]]) -> None:
            has_begun = False

            async def begin() -> None:
                nonlocal has_begun
                has_begun = True
                await work()

            def on_done(task: asyncio.Task[None]) -> None:
                tasks.discard(task)
                if not has_begun:  # an actor that cancels all its tasks does not cancel queued calls
                    start(work)

            tasks.add(task := loop.create_task(begin(), context=contextvars.Context()))
            task.add_done_callback(on_done)

        loop.before_round, self.start = self._before_round, start
        asyncio.set_event_loop(loop)
        while True:
            try:
                loop.run_forever()
            except SystemExit as request:  # asyncio lets it out of any task or callback
                on_exit_request(request)

    async def _serve_trio(self) -> None:
        arrivals, call_soon = [], waker()
        sender, receiver = trio.open_memory_channel[None](math.inf)

        def start(work: Callable[[], Awaitable[object]]) -> None:
            arrivals.append(work)
            call_soon(lambda: sender.send_nowait(None))

        self.start = start
        async with trio.open_nursery() as nursery:
            async for _ in receiver:
                nursery.start_soon(arrivals.pop(0))


@contextlib.contextmanager
def cancellable() -> Iterator[Callable[[], object]]:
    """Yield a function that any activity may call, to end the block with `CancelledError`."""
    call_soon = waker()
    if asyncio._get_running_loop():
        task = asyncio.current_task()
        assert task is not None
        yield lambda: call_soon(task.cancel)
        return
    with trio.CancelScope() as scope:
        yield lambda: call_soon(scope.cancel)
        return
    raise asyncio.CancelledError


def shielded() -> contextlib.AbstractContextManager[object]:
    """In trio, a cancellation comes again at every await."""
    return contextlib.nullcontext() if asyncio._get_running_loop() else trio.CancelScope(shield=True)
