"""The worker's own code, with threads in the place of a process and exceptions in the place of signals."""

from __future__ import annotations

import contextlib
import contextvars
import ctypes
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import trio

from tinyray._core_worker import guard
from tinyray._core_worker.blocking import BlockingClient
from tinyray._model.claims import Claims
from tinyray._node.local.identity import worker_client
from tinyray._wire.waits import Doorbell
from tinyray._worker.execution import Outcome
from tinyray._worker.inbox import Call
from tinyray._worker.runner import MainThread
from tinyray.exceptions import RaySystemError

_RETRY_SECONDS = 0.005

_set_exception = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_ulong, ctypes.py_object)(
    ("PyThreadState_SetAsyncExc", ctypes.pythonapi)
)


class _Ended(SystemExit):
    """Unwinds a thread whose worker is dead."""


class ThreadRunner(MainThread):
    def __init__(self, client: BlockingClient, claims: Claims) -> None:
        super().__init__(client, claims)
        self.is_dead = False
        self.exit_code: int | None = None
        self.ending = Doorbell(client.loop)
        self.threads: dict[threading.Thread, None] = {}
        self._working: dict[int, None] = {}  # those that are ready to catch `_Ended`

    def start(self) -> None:
        context = contextvars.Context()
        context.run(worker_client.set, self.client)
        self._thread = context.run(self._spawn, self._live)

    def kill(self) -> None:
        """From now on it answers nothing and starts nothing. Its threads unwind when they can."""
        self.is_dead = True
        self.client.abandon(RaySystemError("this worker has been ended"))
        self.exit()
        if self.client.actor and self.client.actor[0].async_backend:
            for call in list(self.inbox.running.values()):
                if interrupt := call.interrupt:
                    with contextlib.suppress(RuntimeError):  # its event loop has ended
                        interrupt()
        else:
            with self.client.guard:
                for thread in list(self._working):
                    _throw(thread, _Ended)

    def _spawn(self, work: Callable[[], object]) -> int:
        def run() -> None:
            try:
                with contextlib.suppress(_Ended):
                    try:
                        self._working[threading.get_ident()] = None
                        if not self.is_dead:
                            work()
                    finally:
                        with self.client.guard:  # nothing can be thrown at it after this
                            self._working.pop(threading.get_ident(), None)
            except BaseException:
                if not self.is_dead:
                    self._note_exit(1)
                    raise
            finally:
                del self.threads[thread]

        # A daemon, since one that is stuck cannot be killed.
        thread = threading.Thread(
            target=contextvars.copy_context().run, args=(run,), name="tinyray-worker", daemon=True
        )
        self.threads[thread] = None
        thread.start()
        return thread.ident or 0

    def _live(self) -> None:
        try:
            self.serve()
        finally:
            if self.client.actor and self.client.actor[0].async_backend == "asyncio":
                _close_event_loop()

    @contextlib.contextmanager
    def _open_pool(self, count: int) -> Iterator[Callable[[Callable[[], None]], object]]:
        yield self._spawn

    def _interrupt(self) -> None:
        self.client.loop.spawn(self._insist, self._interruptible)

    async def _insist(self, call: Call | None) -> None:
        while True:
            with self.client.guard:
                if call is None or call is not self._interruptible:
                    return
                if _throw(self._thread, KeyboardInterrupt):
                    self._interruptible = None
                    if call.family:
                        call.family.is_stopping = False
            await trio.sleep(_RETRY_SECONDS)

    def raised(self, call: Call, error: BaseException) -> Outcome | None:
        with contextlib.suppress(_Ended):
            return None if self.is_dead else super().raised(call, error)
        return None

    def answer(self, call: Call, outcome: Outcome | None, started: float) -> float:
        return super().answer(call, None if self.is_dead else outcome, started)

    def shutdown_hook(self) -> Any:
        return None if self.is_dead else super().shutdown_hook()

    def _leave(self) -> NoReturn:
        if self.is_dead:
            raise _Ended
        super()._leave()

    def _end_process(self, code: int, *, run_hooks: bool = False) -> NoReturn:
        self._note_exit(code)
        raise _Ended

    def _note_exit(self, code: int) -> None:
        if not self.is_dead:
            self.exit_code, self.is_dead, self.is_exiting = code, True, True
            self.ending.ring()


def _throw(thread: int, error: type[BaseException]) -> bool:
    """It lands when the thread next runs Python. The caller holds the guard, so that it lands outside."""
    _set_exception(thread, error)
    frame = sys._current_frames().get(thread)
    if frame and frame.f_globals is vars(guard):  # it would land with the lock just taken
        _set_exception(thread, ctypes.py_object())
        return False
    return True


def _close_event_loop() -> None:
    import asyncio

    with contextlib.closing(asyncio.get_event_loop()) as loop:
        if tasks := asyncio.all_tasks(loop):
            for task in tasks:
                task.cancel()
            loop.run_until_complete(asyncio.wait(tasks))
