"""The worker's own code, with threads in the place of a process and exceptions in the place of signals."""

from __future__ import annotations

import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from tinyray._boundary import commit
from tinyray._core_worker.core_worker import CoreWorker
from tinyray._model.claims import Claims
from tinyray._node.local.identity import assign_mark, by_mark, thread_worker
from tinyray._process.thread_marks import set_mark
from tinyray._wire.waits import Doorbell
from tinyray._worker.execution import Outcome
from tinyray._worker.inbox import Call
from tinyray._worker.runner import MainThread, set_exception
from tinyray._worker.serving import serve
from tinyray.exceptions import RaySystemError


class _Ended(SystemExit):
    """Unwinds a thread whose worker is dead."""


class ThreadRunner(MainThread):
    def __init__(self, core: CoreWorker, claims: Claims) -> None:
        super().__init__(core, claims)
        self.is_dead = False
        self._mark = assign_mark(core)
        self.exit_code: int | None = None
        self.ending = Doorbell(core.loop)
        self.threads: dict[threading.Thread, None] = {}
        self._working: dict[int, None] = {}  # the threads that are ready to catch `_Ended`

    def start(self) -> None:
        context = contextvars.Context()
        context.run(thread_worker.set, self.core)
        context.run(self._spawn, self._live)

    def kill(self) -> None:
        """From now on it answers nothing and starts nothing. Its threads unwind when they can."""
        self.is_dead = True
        del by_mark[self._mark]
        self.core.abandon(RaySystemError("this worker has been ended"))
        self.exit()
        if self.core.me.actor and self.core.me.actor[0].async_backend:
            for call in list(self.inbox.running.values()):
                if interrupt := call.interrupt:
                    with contextlib.suppress(RuntimeError):  # its event loop has ended
                        interrupt()
        else:
            with commit:
                for thread in list(self._working):
                    set_exception(thread, _Ended)

    def _spawn(self, work: Callable[[], object]) -> int:
        def run() -> None:
            try:
                with contextlib.suppress(_Ended):
                    try:
                        self._working[threading.get_ident()] = None
                        if not self.is_dead:
                            work()
                    finally:
                        with commit:  # nothing can be thrown at it after this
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
            set_mark(self._mark)
            serve(self)
        finally:
            if self.core.me.actor and self.core.me.actor[0].async_backend == "asyncio":
                _close_event_loop()

    @contextlib.contextmanager
    def open_pool(self, count: int) -> Iterator[Callable[[Callable[[], None]], object]]:
        yield self._spawn

    def raised(self, call: Call, error: BaseException) -> Outcome | None:
        with contextlib.suppress(_Ended):
            return None if self.is_dead else super().raised(call, error)
        return None

    def answer(self, call: Call, outcome: Outcome | None, started: float) -> float:
        return super().answer(call, None if self.is_dead else outcome, started)

    def obey_exit(self, request: SystemExit) -> None:
        if isinstance(request, _Ended):
            raise request
        super().obey_exit(request)

    def shutdown_hook(self) -> Any:
        return None if self.is_dead else super().shutdown_hook()

    def leave(self) -> NoReturn:
        if self.is_dead:
            raise _Ended
        super().leave()

    def _end_process(self, code: int, *, run_hooks: bool = False) -> NoReturn:
        self._note_exit(code)
        raise _Ended

    def _note_exit(self, code: int) -> None:
        if not self.is_dead:
            self.exit_code, self.is_dead, self.is_exiting = code, True, True
            self.ending.ring()


def _close_event_loop() -> None:
    import asyncio

    with contextlib.closing(asyncio.get_event_loop()) as loop:
        if tasks := asyncio.all_tasks(loop):
            for task in tasks:
                task.cancel()
            loop.run_until_complete(asyncio.wait(tasks))
