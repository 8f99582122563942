"""An actor's concurrency groups, each with its own queue and limit, and the threads that serve them."""

from __future__ import annotations

import contextlib
import functools
import os
from collections import deque
from collections.abc import Callable, Iterator
from time import sleep

from tinyray._core_worker.scopes import current_call
from tinyray._model.specs import ActorSpec
from tinyray._process import descriptors
from tinyray._worker.inbox import Call
from tinyray._worker.runner import MainThread

_PAUSE_SECONDS = 0.005


class Groups:
    """The default group's name is "". If it is the only one, its queue is the inbox's own."""

    def __init__(self, main: MainThread, spec: ActorSpec) -> None:
        self.limits = {"": spec.max_concurrency, **dict(spec.concurrency_groups)}
        self.queues: dict[str, deque[Call]] = {name: deque() for name in self.limits}
        self._main = main
        self._is_one = not spec.concurrency_groups
        if self._is_one:
            self.queues[""] = main.inbox.queue
        else:
            main.inbox.queues += self.queues.values()

    def read(self, seconds: float) -> None:
        """Wait for calls or a wake-up, and put each call in its group's queue."""
        main, arrived = self._main, self._main.inbox.queue
        if not main.read(seconds):  # with several groups, each caller's windows bound their queues
            sleep(_PAUSE_SECONDS)
        while arrived and not self._is_one:
            call = arrived.popleft()
            self.queues[call.spec.concurrency_group].append(call)


def serve_on_threads(main: MainThread, spec: ActorSpec) -> None:
    """Return when the actor is to exit."""

    def work(queue: deque[Call], busy: list[None]) -> None:
        while not main.is_exiting and (call := main.inbox.take(queue)):
            current_call.set(call)
            main.execute(call)
            current_call.set(call := None)
        busy.pop()
        if queue:  # a call came after the last `take`, while this thread still counted as busy
            main.wake()

    groups = Groups(main, spec)
    with contextlib.ExitStack() as pools:
        # For each group: its queue, its limit, an entry for each busy thread, and how to start one more.
        served: list[tuple[deque[Call], int, list[None], Callable[[Callable[[], None]], object]]] = [
            (groups.queues[name], limit, [], pools.enter_context(main.open_pool(limit)))
            for name, limit in groups.limits.items()
        ]
        while not main.is_exiting:
            for queue, limit, busy, submit in served:
                for _ in range(min(len(queue), limit - len(busy))):
                    busy.append(None)
                    submit(functools.partial(work, queue, busy))
            groups.read(-1)


class Intake:
    """Where an event loop gets its calls. The loop calls `read` whenever `fd` is readable."""

    def __init__(self, main: MainThread, limit: int) -> None:
        self.queue = main.inbox.queue
        self.limit = limit
        self.fd = main.poller.fileno()
        self._main = main

    @property
    def is_closed(self) -> bool:
        return self._main.is_exiting

    def read(self) -> bool:
        """False if the queue has no room."""
        return self._main.read(0)

    def wake(self) -> None:
        self._main.wake()


class _GroupIntake(Intake):
    """A thread of its own reads the sockets, so that a group that blocks its loop holds up no other."""

    is_closed = False

    def __init__(self, main: MainThread, limit: int, queue: deque[Call]) -> None:
        super().__init__(main, limit)
        self.queue = queue
        self.fd = descriptors.new_alarm()

    def __del__(self) -> None:
        os.close(self.fd)  # no sooner: in local mode, nobody waits for the threads that use it

    def read(self) -> bool:
        with contextlib.suppress(BlockingIOError):
            descriptors.clear_alarm(self.fd)
        return True

    def wake(self) -> None:
        descriptors.ring_alarm(self.fd, 1)


@contextlib.contextmanager
def open_intakes(main: MainThread, spec: ActorSpec) -> Iterator[list[_GroupIntake]]:
    """One for each group, the default first. They close together, when no call is running in any."""
    groups = Groups(main, spec)
    intakes = [_GroupIntake(main, limit, groups.queues[name]) for name, limit in groups.limits.items()]

    def feed() -> None:
        try:
            while not main.is_exiting:
                groups.read(-1)
                for intake in intakes:
                    if intake.queue:
                        intake.wake()
            while main.inbox.running:
                sleep(_PAUSE_SECONDS)
        finally:
            for intake in intakes:
                intake.is_closed = True
                intake.wake()

    with main.open_pool(1) as submit:
        submit(feed)
        yield intakes
