"""A fixed number of actors that each run one call at a time, like the processes of the standard pools."""

from __future__ import annotations

import contextlib
import functools
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any

from tinyray._api.decorator import remote
from tinyray._api.killing import kill
from tinyray._api.objects import get
from tinyray._api.session import is_initialized
from tinyray._boundary import is_interrupt
from tinyray.exceptions import ActorDiedError, RayActorError, RayError, RaySystemError, RayTaskError
from tinyray.util._captured import Captured, capture
from tinyray.util._dispatch import Call, Dispatcher
from tinyray.util._shared_globals import SharedGlobals, SharingPickler


class PoolProcess:
    def __init__(self, initializer: Captured) -> None:
        self._globals = SharedGlobals()
        self._last: tuple[int | None, list[Any]] = None, []
        function, arguments = self._globals.open(initializer)
        if function is not None:
            function(*arguments)

    def run(self, call: Captured, *more: Any, key: int | None = None) -> Captured:
        """Calls with the same `key` have the same `call`, which is then opened only once."""
        opened = self._last[1] if key is not None and key == self._last[0] else self._globals.open(call)
        self._last = key, [] if key is None else opened
        function, *arguments = opened
        return self._globals.capture_result(function(*arguments, *more))


_RemoteProcess = remote(num_cpus=0, scheduling_strategy="SPREAD")(PoolProcess)


class Processes(Dispatcher):
    """A process that has died, or has run `most_calls`, is replaced when there is work for it."""

    def __init__(
        self,
        count: int,
        initializer: Callable[..., Any] | None,
        initargs: Iterable[Any],
        most_calls: int | None,
        options: dict[str, Any],
    ) -> None:
        if initializer is not None and not callable(initializer):
            raise TypeError(f"initializer must be a callable, not {initializer!r}")
        super().__init__()
        self.count = count
        self._most_calls = most_calls
        self._sent_classes: set[type] = set()
        setup = self.capture((initializer, tuple(initargs)), "the initializer")
        self._new_actor = functools.partial(_RemoteProcess.options(**options).remote, setup)
        self.call_counts: dict[Any, int] = {}  # of the actors that are starting, idle or busy
        self._idle: deque[Any] = deque()
        self._ending: set[Any] = set()
        self._is_closed = False
        self._is_terminated = False

    def capture(self, value: object, what: str) -> Captured:
        return capture(value, what, SharingPickler(self._sent_classes))

    def start_all(self) -> None:
        """Raises if an initializer does."""
        self._idle += (self._new_actor() for _ in range(self.count))
        self.call_counts = dict.fromkeys(self._idle, 0)
        try:
            get([actor.__ray_ready__.remote() for actor in self._idle])
        except BaseException:
            self.terminate()
            raise

    def close(self) -> None:
        """The processes end when no call is left for them."""
        self._is_closed = True
        self._start_waiting()

    def terminate(self) -> None:
        with self._lock:
            self._is_closed = self._is_terminated = True
            actors = [*self.call_counts, *self._ending]
        self._start_waiting()
        with contextlib.suppress(RaySystemError, ValueError):  # the actors ended with their session
            for actor in actors:
                kill(actor)

    def join(self) -> None:
        super().join()
        with self._lock:
            self._changed.wait_for(lambda: not self.call_counts and not self._ending)

    def _start_waiting(self) -> None:
        if self._is_terminated:
            self._fail_waiting(ActorDiedError("the pool was terminated before this call could start"))
        super()._start_waiting()
        try:
            self._resize()
        except Exception as error:
            if is_interrupt(error):
                raise
            self._fail_waiting(error)

    def _start_or_fail_waiting(self) -> None:
        super()._start_or_fail_waiting()
        if not is_initialized():
            self._resize()

    def _resize(self) -> None:
        with self._lock:
            while self._is_closed and self._idle and not self._waiting:
                self._retire(self._idle.pop())
            while self._waiting and len(self.call_counts) < self.count and not self._is_terminated:
                # It takes no call until it is ready, since another may be free sooner.
                ready = (actor := self._new_actor()).__ray_ready__.remote().future()
                self.call_counts[actor] = 0
                ready.add_done_callback(functools.partial(self._on_ready, actor))

    def _on_ready(self, actor: Any, ready: Future[Any]) -> None:
        if (error := ready.exception()) is not None:
            self._fail_waiting(error)  # or new actors would be started, and fail, for ever
        with self._lock:
            if error is None:
                self._idle.append(actor)
            else:
                del self.call_counts[actor]
                self._changed.notify_all()
        self._start_or_fail_waiting()

    def _retire(self, actor: Any) -> None:
        def ended(_: object) -> None:
            with self._lock:
                self._ending.discard(actor)
                self._changed.notify_all()

        del self.call_counts[actor]
        self._ending.add(actor)
        try:
            actor.__ray_terminate__.remote().future().add_done_callback(ended)
        except (RayError, ValueError):  # its session has ended
            ended(None)

    def _reserve_slot(self, call: Call) -> bool:
        if self._idle:
            call.actor = self._idle[0]
            del self._idle[0]  # with `popleft()`, an interrupt just after it would lose the actor
        return call.actor is not None

    def _start(self, call: Call) -> Any:
        return call.actor.run.remote(*call.arguments, **call.keywords)

    def _interrupt(self, call: Call) -> None:
        kill(call.actor)

    def _release_slot(self, call: Call, error: BaseException | None) -> None:
        if (actor := call.actor) is None:
            return
        call.actor = None
        self.call_counts[actor] += 1
        has_died = isinstance(error, RayActorError) and not isinstance(error, RayTaskError)
        if has_died or call.future.cancelled() or self.call_counts[actor] == self._most_calls:
            self._retire(actor)
        else:
            self._idle.append(actor)
