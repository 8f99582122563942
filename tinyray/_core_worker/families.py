"""Who started what. A running task has a family, and so has a nursery. Change them under the guard."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

from tinyray._core_worker.tasks import CANCELLED, Task
from tinyray._model.members import Peer
from tinyray._model.payloads import Failure
from tinyray._model.recent import Recent
from tinyray._model.specs import CallSpec, Supervisor
from tinyray._wire import messages as m
from tinyray._wire.calls import LeaseTerms
from tinyray._wire.waits import SharedChanges

if TYPE_CHECKING:
    from tinyray._core_worker.client import Client
    from tinyray._core_worker.nursery import Nursery


class RunningCall(Protocol):
    task_id: bytes
    attempt: int
    spec: CallSpec
    terms: LeaseTerms | None
    supervisor: Supervisor | None
    cancelled: bool
    family: Family | None


current_call: ContextVar[RunningCall | None] = ContextVar("tinyray_call", default=None)
current_nursery: ContextVar[Nursery | None] = ContextVar("tinyray_nursery", default=None)


class FailureWatch(weakref.ref[Failure]):
    """Refs that fail together share one Failure, so nobody can fetch it once that object is gone."""

    __eq__ = object.__eq__  # two tasks may well fail with equal errors
    __hash__ = object.__hash__


class Family:
    def __init__(self, client: Client, supervisor: Supervisor | None) -> None:
        self.client = client
        self.supervisor = supervisor
        self.unfetched: dict[FailureWatch, bytes] = {}  # only under a supervisor
        self.tasks: dict[Task, None] = {}
        self.actors: dict[str, None] = {}
        self.branches: Recent[bytes, Peer] = Recent()  # finished tasks that left descendants, and where
        self.nurseries: dict[Family, None] = {}
        self.is_stopping = False  # a task is cancelled as it is submitted
        self.changes = SharedChanges(client.loop)
        self.on_empty: Callable[[], object] | None = None

    @property
    def is_empty(self) -> bool:
        return not (self.tasks or self.actors or self.branches or self.nurseries or self.unfetched)

    def with_nurseries(self) -> list[Family]:
        return [self, *(part for nursery in self.nurseries for part in nursery.with_nurseries())]

    def all_tasks(self) -> list[Task]:
        return [task for part in self.with_nurseries() for task in part.tasks]

    def task_settled(self, task: Task, failure: Failure | None) -> None:
        del self.tasks[task]
        if task.branch:
            self.branches[task.id] = task.branch
        if failure and self.supervisor and not (self.is_stopping or task.cancelled):
            self._watch(task, failure)
        if not self.tasks:
            self._shrank()

    def _watch(self, task: Task, failure: Failure) -> None:
        undelivered, key = self.client.families.undelivered, id(failure)
        if key in undelivered or failure is CANCELLED or task.plan.spec.target == "__ray_terminate__":
            return

        def dropped(watch: FailureWatch) -> None:  # this runs anywhere, even under the guard
            undelivered.pop(key, None)
            self.client.loop.call_soon(lambda: self.on_unfetchable(watch))

        watch = FailureWatch(failure, dropped)
        self.unfetched[watch] = failure.data
        undelivered[key] = lambda: self.unfetched.pop(watch, None)
        self.changes.notify()

    def on_unfetchable(self, watch: FailureWatch) -> None:
        self.client.loop.spawn(self.report, watch)

    async def report(self, watch: FailureWatch) -> None:
        if self.supervisor and (data := self.unfetched.get(watch)):
            failure_id = f"{self.client.peer.id}.{id(watch)}"
            report = m.ReportFailure(self.supervisor.nursery_id, failure_id, data)
            await self.client.directory.tell_peer(self.supervisor.peer, report)
            with self.client.guard:
                self.unfetched.pop(watch, None)
                self._shrank()

    def actor_ended(self, actor_id: str) -> None:
        self.actors.pop(actor_id, None)
        self._shrank()

    def _shrank(self) -> None:
        self.changes.notify()
        if self.on_empty and self.is_empty:
            self.on_empty()


class Families:
    def __init__(self, client: Client) -> None:
        self.of_tasks: Recent[bytes, Family] = Recent()
        self.only_call: RunningCall | None = None  # where one runs at a time, its threads count too
        self.undelivered: dict[int, Callable[[], object]] = {}  # by the id of a failure in a nursery
        self.nurseries: dict[str, Nursery] = {}
        self.root: Family | None = None  # of what is started outside any task or nursery
        self._client = client

    def running_call(self) -> RunningCall | None:
        return self.only_call or current_call.get()

    def nursery(self) -> Nursery | None:
        """The innermost that is open. An async task can outlive the one that it was started in."""
        nursery = current_nursery.get()
        while nursery and (nursery.body_ended or nursery.client is not self._client):
            nursery = nursery.outer
        return nursery

    def current(self) -> Family | None:
        if current_nursery.get() and (nursery := self.nursery()):
            return nursery
        call = self.only_call or current_call.get()
        return self.of(call) if call else self.root

    def of(self, call: RunningCall) -> Family:
        if call.family is None:  # an earlier attempt may have left one
            call.family = self.of_tasks[call.task_id] = self.of_tasks.get(call.task_id) or Family(
                self._client, call.supervisor
            )
            call.family.on_empty = None
        return call.family

    def outlives(self, task_id: bytes, family: Family) -> bool:
        """Its task has ended. Say whether the family is still needed."""
        family.is_stopping = False
        family.on_empty = lambda: self.of_tasks.pop(task_id, None)
        if family.is_empty:
            family.on_empty()
        return not family.is_empty

    def on_report_failure(self, report: m.ReportFailure) -> None:
        if (nursery := self.nurseries.get(report.nursery_id)) and not nursery.is_stopping:
            nursery.reported[report.failure_id] = report.data
            nursery.changes.notify()

    def delivered(self, failure: Failure) -> None:
        """Somebody has fetched it, so it is theirs to handle. Safe without the guard."""
        if forget := self.undelivered.pop(id(failure), None):
            forget()
