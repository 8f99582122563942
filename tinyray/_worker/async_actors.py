"""Runs an async actor's event loop on the main thread, well apart from the worker's own trio thread."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
import traceback
from collections.abc import Callable
from threading import get_ident
from time import perf_counter
from typing import Any

import trio

from tinyray._core_worker.scopes import current_call
from tinyray._core_worker.task import CANCELLED
from tinyray._wire import messages as m
from tinyray._worker.concurrency import Intake, open_intakes
from tinyray._worker.execution import Outcome
from tinyray._worker.inbox import Call
from tinyray._worker.runner import MainThread

_FULL_QUEUE_PAUSE_SECONDS = 0.005


def host(main: MainThread, request: m.ConstructActor) -> None:
    """Return when the actor is to exit, its running calls have ended and its hook has run."""
    spec = request.spec
    run = _run_trio if spec.async_backend == "trio" else _run_asyncio
    if not spec.concurrency_groups:
        run(main, Intake(main, spec.max_concurrency), request)
        return
    with open_intakes(main, spec) as (default, *others), contextlib.ExitStack() as threads:
        for intake in others:
            threads.enter_context(main.open_pool(1))(functools.partial(run, main, intake, None))
        run(main, default, request)


def _run_trio(main: MainThread, intake: Intake, request: m.ConstructActor | None) -> None:
    trio.run(_TrioHost(main, intake, request).serve)


def _run_asyncio(main: MainThread, intake: Intake, request: m.ConstructActor | None) -> None:
    import asyncio

    def complete(future: asyncio.Future[None]) -> None:
        while not future.done():
            try:
                loop.run_until_complete(future)
            except SystemExit as request_to_exit:  # asyncio lets it out of any task or callback
                main.obey_exit(request_to_exit)

    # Not asyncio.run, which would wait at the end for whatever tasks the actor started.
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    loop.set_exception_handler(_report_unless_exit)
    host, context = _AsyncioHost(main, intake, request, loop), contextvars.copy_context()
    complete(loop.create_task(host.construct(), context=context))
    context.run(host.listen)
    complete(host.done)  # no task, since the actor may cancel or await `asyncio.all_tasks()`
    complete(loop.create_task(host.run_hook(), context=context))
    if request is None:
        loop.close()


def _report_unless_exit(loop: Any, context: dict[str, Any]) -> None:
    if not isinstance(context.get("exception"), SystemExit):
        loop.default_exception_handler(context)


class _Host:
    """Serves one concurrency group. The default one has the `request`, and runs the constructor and hook."""

    def __init__(self, main: MainThread, intake: Intake, request: m.ConstructActor | None) -> None:
        self._main = main
        self._intake = intake
        self._request = request
        self._running = 0

    def _start(self, call: Call) -> None:
        raise NotImplementedError

    async def _attempt(self, call: Call) -> Outcome | None:
        raise NotImplementedError

    @property
    def _is_done(self) -> bool:
        return self._intake.is_closed and not self._running

    async def construct(self) -> None:
        if request := self._request:
            with self._main.constructing(request):
                if rest := self._main.executor.construct(request.spec.code, request.arguments):
                    await rest

    def _start_calls(self) -> None:
        main, limit, queue = self._main, self._intake.limit, self._intake.queue
        while self._running < limit and not main.is_exiting and (call := main.inbox.take(queue)):
            self._running += 1
            self._start(call)

    async def _run(self, call: Call) -> None:
        current_call.set(call)
        call.thread = get_ident()
        started = perf_counter()
        outcome = await self._attempt(call)
        self._main.answer(call, outcome, started)
        self._running -= 1
        if self._main.is_exiting:
            self._intake.wake()
        elif self._intake.queue:
            self._start_calls()

    async def _call(self, call: Call) -> Outcome:
        if call.cancelled:
            return CANCELLED, 0, ()
        function, args, kwargs = self._main.executor.prepare(call)
        if call.spec.timeout:
            self._main.time_limits.start(call)
        value = function(*args, **kwargs)
        if inspect.iscoroutine(value):
            call.coroutine = value
            value = await value
        if call.spec.yields:
            value = await self._main.executor.stream_async(call, value, self._main.flush)
        return self._main.executor.returned(call, value)

    def _deliver_cancel(self, call: Call, cancel: Callable[[], object]) -> None:
        if call.interrupt:
            call.was_interrupted, call.stops_children = True, False
            cancel()

    async def run_hook(self) -> None:
        try:
            if self._request and inspect.iscoroutine(result := self._main.shutdown_hook()):
                await result
        except Exception:
            traceback.print_exc()


class _AsyncioHost(_Host):
    def __init__(self, main: MainThread, intake: Intake, request: m.ConstructActor | None, loop: Any) -> None:
        super().__init__(main, intake, request)
        self._loop = main.event_loops[get_ident()] = loop
        self._tasks: dict[Call, Any] = {}
        self.done = loop.create_future()

    def listen(self) -> None:
        self._loop.add_reader(self._intake.fd, self._on_readable)

    def _on_readable(self) -> None:
        has_room = self._intake.read()
        self._start_calls()
        if self._is_done:
            self._loop.remove_reader(self._intake.fd)
            self.done.set_result(None)
        elif not has_room:
            self._loop.remove_reader(self._intake.fd)
            self._loop.call_later(_FULL_QUEUE_PAUSE_SECONDS, self.listen)

    def _start(self, call: Call) -> None:
        task = self._tasks[call] = self._loop.create_task(self._run(call))
        task.add_done_callback(self._start_again)

    def _start_again(self, task: Any) -> None:
        """The actor's code cancelled the call's asyncio task before it began, so nothing would answer."""
        self._start(next(call for call, other in self._tasks.items() if other is task))

    async def _attempt(self, call: Call) -> Outcome | None:
        task = self._tasks[call]
        task.remove_done_callback(self._start_again)
        call.interrupt = lambda: self._loop.call_soon_threadsafe(self._deliver_cancel, call, task.cancel)
        try:
            return await self._call(call)
        except BaseException as error:
            return self._main.raised(call, error)
        finally:
            del self._tasks[call]


class _TrioHost(_Host):
    async def serve(self) -> None:
        await self.construct()
        async with trio.open_nursery() as self._nursery:
            while not self._is_done:
                await trio.lowlevel.wait_readable(self._intake.fd)
                has_room = self._intake.read()
                self._start_calls()
                if not has_room:
                    await trio.sleep(_FULL_QUEUE_PAUSE_SECONDS)
        await self.run_hook()

    def _start(self, call: Call) -> None:
        self._nursery.start_soon(self._run, call)

    async def _attempt(self, call: Call) -> Outcome | None:
        token = trio.lowlevel.current_trio_token()
        try:
            with trio.CancelScope() as scope:
                call.interrupt = lambda: token.run_sync_soon(self._deliver_cancel, call, scope.cancel)
                return await self._call(call)
        except BaseException as error:
            return self._main.raised(call, error)
        return self._main.raised(call, KeyboardInterrupt())
