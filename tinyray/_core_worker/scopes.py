"""Who started what. A running task has a scope that holds its live descendants, and so has a nursery."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Protocol

from tinyray._boundary import commit
from tinyray._core_worker.failures import Unfetched, mark_fetched, watches_of
from tinyray._core_worker.task import Scope, Task
from tinyray._core_worker.threads import Finalizers
from tinyray._model.members import Peer
from tinyray._model.payloads import Failure
from tinyray._model.specs import CallSpec, Supervisor
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory
from tinyray._wire.loop import Loop
from tinyray._wire.waits import SharedChanges


class TaskScope:
    """The live work that one task or one nursery has started. Whatever ends is taken out."""

    def __init__(self, loop: Loop, supervisor: Supervisor | None) -> None:
        self.supervisor = supervisor
        self.tasks: dict[Task, None] = {}
        self.ancestors: dict[Task, None] = {}  # settled tasks whose own descendants are alive
        self.actors: dict[str, None] = {}
        self.nurseries: dict[NurseryScope, None] = {}
        self.unfetched: dict[Unfetched, None] = {}  # only under a supervisor
        self.is_stopping = False  # a task is cancelled as it is submitted
        self.is_running = False  # whether the task that it belongs to is
        self.changes = SharedChanges(loop)
        self.on_empty: Callable[[], object] | None = None

    @property
    def is_empty(self) -> bool:
        members = self.tasks or self.ancestors or self.actors or self.nurseries or self.unfetched
        return not (members or self.is_running)

    def with_nurseries(self) -> list[TaskScope]:
        return [self, *(part for nursery in self.nurseries for part in nursery.with_nurseries())]

    def all_tasks(self) -> list[Task]:
        return [task for part in self.with_nurseries() for task in part.tasks]

    def update(self, task: Task) -> None:
        if task.is_pending:
            self.tasks[task] = None
            return
        self.tasks.pop(task, None)
        if task.descendants_on:
            self.ancestors[task] = None
        elif self.ancestors:
            self.ancestors.pop(task, None)
        if not self.tasks:
            self.shrank()

    def shrank(self) -> None:
        self.changes.notify()
        if self.on_empty and self.is_empty:
            on_empty, self.on_empty = self.on_empty, None
            on_empty()


class NurseryScope(TaskScope):
    """A scope that is ended as a whole when its block ends. `nursery.py` does that."""

    def __init__(self, loop: Loop, supervisor: Supervisor, outer: NurseryScope | None) -> None:
        super().__init__(loop, supervisor)
        self.id = supervisor.nursery_id
        self.owner = supervisor.peer
        self.outer = outer
        self.parent: TaskScope | None = None
        self.body_ended = False
        self.body_failed = False
        self.is_timed: bool = outer is not None and outer.is_timed
        self.timed_out = False
        self.is_stopping = self.woke_body = outer is not None and outer.is_stopping
        self.sleepers: dict[Callable[[], None], None] = {}  # how to wake each wait in the body
        self.reported: dict[str, bytes] = {}  # failures of descendants
        self.block: Callable[[], object] = lambda: True  # weak: None once its `with` statement is gone

    @property
    def failures(self) -> list[Failure]:
        own = [watch.data for watch in list(self.unfetched) if not watch.is_fetched]
        return [Failure(data) for data in [*own, *self.reported.values()]]

    def has_failed(self) -> bool:
        unhandled = any(not w.is_fetched and (self.body_ended or w() is None) for w in list(self.unfetched))
        return unhandled or self.body_failed or bool(self.reported)

    def add_sleeper(self, wake: Callable[[], None]) -> None:
        self.sleepers[wake] = None
        if self.is_stopping:
            wake()

    def end_body(self, *, failed: bool) -> None:
        self.body_failed = self.body_failed or failed
        self.body_ended = True
        self.changes.notify()

    def stop(self) -> None:
        self.is_stopping = True
        self.woke_body = self.woke_body or not self.body_ended
        for wake in list(self.sleepers):
            wake()
        for inner in self.nurseries:
            inner.stop()


class Aborted(BaseException):
    """Unwinds the body of a nursery that has failed. No `except Exception` in the body stops it."""


class RunningCall(Protocol):
    task_id: bytes
    spec: CallSpec
    supervisor: Supervisor | None
    cancelled: bool
    is_answered: bool
    stops_children: bool
    asked_to_exit: bool
    scope: TaskScope | None


current_call: ContextVar[RunningCall | None] = ContextVar("tinyray_call", default=None)
current_nursery: ContextVar[NurseryScope | None] = ContextVar("tinyray_nursery", default=None)


class Scopes:
    def __init__(self, peer: Peer, loop: Loop, directory: Directory, finalizers: Finalizers) -> None:
        self.of_tasks: dict[bytes, TaskScope] = {}
        self.nurseries: dict[str, NurseryScope] = {}
        self.only_call: RunningCall | None = None  # if one runs at a time, it owns every thread's work
        self.root: TaskScope | None = None  # of what is started outside any task or nursery
        self._peer = peer
        self._loop = loop
        self._directory = directory
        self._finalizers = finalizers
        self._numbers = itertools.count()

    def running_call(self) -> RunningCall | None:
        """It needs no commit, and nor do `nursery` and `check_nursery`."""
        return self.only_call or current_call.get()

    def nursery(self) -> NurseryScope | None:
        """The innermost that is open. An async task can outlive the one that it was started in."""
        nursery = current_nursery.get()
        while nursery and (nursery.body_ended or nursery.owner is not self._peer or nursery.block() is None):
            nursery = nursery.outer
        return nursery

    def check_nursery(self) -> NurseryScope | None:
        """The nursery that the caller is in. If that has failed, the caller is unwound."""
        nursery = current_nursery.get() and self.nursery()
        if nursery and nursery.is_stopping:
            raise Aborted
        return nursery

    def is_at_root(self) -> bool:
        """Whether the caller is in no nursery and no call. It needs no commit."""
        return not (self.only_call or current_nursery.get() or current_call.get())

    def current(self) -> TaskScope | None:
        if current_nursery.get() and (nursery := self.nursery()):
            return nursery
        call = self.only_call or current_call.get()
        if call is None:
            return self.root
        if call.scope is None:  # an earlier attempt may have left one
            call.scope = self.of_tasks.get(call.task_id) or TaskScope(self._loop, call.supervisor)
            if not call.is_answered:  # a thread or an async task may outlive the call
                self.of_tasks[call.task_id], call.scope.is_running = call.scope, True
        call.scope.is_stopping = call.stops_children
        return call.scope

    def call_ended(self, task_id: bytes, scope: TaskScope, on_empty: Callable[[], object]) -> bool:
        """Say whether descendants live on. If they do, `on_empty` is called when the last has ended."""

        def forget() -> None:
            self.of_tasks.pop(task_id, None)
            on_empty()

        scope.is_stopping = scope.is_running = False
        scope.shrank()
        if scope.is_empty:
            self.of_tasks.pop(task_id, None)
        else:
            scope.on_empty = forget
        return not scope.is_empty

    def open_nursery(self) -> NurseryScope:
        supervisor = Supervisor(self._peer, str(next(self._numbers)))
        nursery = self.nurseries[supervisor.nursery_id] = NurseryScope(self._loop, supervisor, self.nursery())
        if parent := self.current():
            nursery.parent, parent.nurseries[nursery] = parent, None
        return nursery

    def close_nursery(self, nursery: NurseryScope) -> None:
        del self.nurseries[nursery.id]
        if parent := nursery.parent:
            del parent.nurseries[nursery]
            parent.shrank()

    def watch_failure(self, scope: Scope, failure: Failure) -> None:
        """Its supervisor hears of it, unless somebody fetches it."""
        assert isinstance(scope, TaskScope)

        def settle(watch: Unfetched) -> None:
            if watch.is_fetched:
                scope.unfetched.pop(watch, None)
            elif not isinstance(scope, NurseryScope):
                self._loop.spawn(self.report, scope, watch)
            scope.shrank()

        if not any(watch.is_supervised for watch in watches_of(failure)):
            mark_fetched(failure)  # it is not to be printed as well
            watch = self._finalizers.watch(failure, settle, Unfetched)
            watch.data, watch.name, watch.is_supervised = failure.data, str(next(self._numbers)), True
            scope.unfetched[watch] = None
            scope.changes.notify()

    async def report(self, scope: TaskScope, watch: Unfetched) -> None:
        if scope.supervisor and watch in scope.unfetched and not watch.is_fetched:
            report = m.ReportFailure(scope.supervisor.nursery_id, f"{self._peer.id}.{watch.name}", watch.data)
            await self._directory.tell_peer(scope.supervisor.peer, report)
            with commit:
                scope.unfetched.pop(watch, None)
                scope.shrank()

    def on_report_failure(self, report: m.ReportFailure) -> None:
        if (nursery := self.nurseries.get(report.nursery_id)) and not nursery.is_stopping:
            nursery.reported[report.failure_id] = report.data
            nursery.changes.notify()

    async def await_ends(self, request: m.AwaitDescendants) -> None:
        for task_id in request.task_ids:
            if scope := self.of_tasks.get(task_id):
                await scope.changes.until(lambda scope=scope: scope.is_empty)  # type: ignore[misc]
