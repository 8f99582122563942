"""Follows each task from `.remote()` to the one place that settles it, through retries and lineage."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from tinyray._core_worker.failures import FailurePrinter
from tinyray._core_worker.history import History
from tinyray._core_worker.identity import Identity
from tinyray._core_worker.lineage_entry import LineageEntry
from tinyray._core_worker.ref import Ref, RefArguments
from tinyray._core_worker.reference_counter import ReferenceCounter
from tinyray._core_worker.results import Results
from tinyray._core_worker.scopes import Scopes
from tinyray._core_worker.streams import Stream
from tinyray._core_worker.task import (
    CANCELLED,
    QUEUED,
    SETTLED,
    SETTLED_EARLY,
    WAITING,
    Connection,
    Plan,
    Scope,
    Submitter,
    Task,
    timeout_failure,
)
from tinyray._model.death import Death
from tinyray._model.ids import object_id, task_of
from tinyray._model.members import NodeRef
from tinyray._model.payloads import Failure, Payload, Stored, and_later_items, result_key
from tinyray._wire import messages as m
from tinyray._wire.calls import CLOSED, HAS_DESCENDANTS, RETRYABLE, SKIPPED, STOP, STORED, UNSENT
from tinyray._wire.loop import Loop
from tinyray._wire.waits import SharedChanges

_FIRST_RETURN = bytes(4)


class TaskManager:
    def __init__(
        self,
        me: Identity,
        loop: Loop,
        references: ReferenceCounter,
        results: Results,
        scopes: Scopes,
        printer: FailurePrinter,
    ) -> None:
        self.pending: dict[bytes, Task] = {}
        self.ancestors: dict[bytes, Task] = {}  # those that have left live descendants on some worker
        self.history = History()
        self._me = me
        self._loop = loop
        self._references = references
        self._results = results
        self._scopes = scopes
        self._printer = printer
        self._lineage_bytes = 0  # of all the entries so far

    def new_ref(self, object_id: bytes | None = None) -> Ref:
        """It needs no commit, and nor do `new_task` and `find`."""
        me = self._me
        return self._references.owned_ref(
            object_id or me.id_prefix + (next(me.id_numbers) << 32).to_bytes(12)
        )

    def new_task(
        self, plan: Plan, arguments: Payload, dependencies: RefArguments, pins: Sequence[Ref | None]
    ) -> Task:
        me, spec, new_ref = self._me, plan.spec, self._references.owned_ref
        task_id = me.id_prefix + next(me.id_numbers).to_bytes(8)
        returns = [new_ref(task_id + _FIRST_RETURN)]
        if spec.num_returns > 1:
            returns += [new_ref(object_id(task_id, index)) for index in range(1, spec.num_returns)]
        task = Task(task_id, plan, arguments, dependencies, pins, returns)
        if spec.yields == "streaming":
            task.stream = Stream(task_id, SharedChanges(self._loop), self.new_ref, self._results.resolve)
        return task

    def find(self, ref: Ref) -> Task | None:
        """The task that returns this ref, while it or a descendant is alive."""
        task = self.pending.get(task_id := task_of(ref._id)) or self.ancestors.get(task_id)
        return task if task and int.from_bytes(ref._id[-4:]) < max(1, task.plan.spec.num_returns) else None

    def submit(self, task: Task, submitter: Submitter, scope: Scope | None) -> None:
        task.submitter, task.scope = submitter, scope
        self.pending[task.id] = task
        if scope:
            scope.update(task)
            if scope.is_stopping:
                task.cancelled = True
                self.settle(task, CANCELLED)
                return
        if task.dependencies:
            self._follow_dependencies(task)
        if task.state is not SETTLED:
            submitter.add(task)

    def _follow_dependencies(self, task: Task) -> None:
        missing = 0

        def arrived(_: Ref) -> None:
            nonlocal missing
            missing -= 1
            if not missing and task.state is WAITING:
                if self._take_arguments(task):
                    task.submitter.unblock(task)
                else:
                    task.submitter.pump()

        for _, ref in task.dependencies:
            if ref._payload is None:
                missing += 1
                self._results.listen(ref, arrived)
        if not missing:
            self._take_arguments(task)

    def _take_arguments(self, task: Task) -> bool:
        """False if one has failed, and the task with it."""
        for _, ref in task.dependencies:
            if type(ref._payload) is Failure:
                self.settle(task, ref._payload)
                return False
        task.move_to(QUEUED)
        return True

    def accept_reply(self, task: Task, link: Connection, flags: int, results: Any) -> None:
        """For a reply that has flags, or whose task was cancelled. Any other goes straight to `settle`."""
        if flags & HAS_DESCENDANTS and link not in task.descendants_on:
            task.descendants_on += (link,)
            self.ancestors[task.id] = task
        if flags & UNSENT:
            self.discard_unanswered(task, link.worker.node)
        if flags & SKIPPED:
            self.requeue([task])
        elif flags & RETRYABLE and task.may_retry:
            self._count_retry(task, results)
            self.requeue([task])
        elif task.forced or flags & CLOSED or not task.is_pending:
            self.discard(results)
            self.settle(task, CANCELLED)
        else:
            if flags & STORED and (entry := self._new_lineage(task, link.worker.node)):
                for index, result in enumerate(results):
                    if isinstance(result, Stored):
                        entry.add_result(index, self._references.track(task.returns[index]))
            self.settle(task, results)

    def accept_item(self, task: Task, node: NodeRef, index: int, item: Payload) -> None:
        if not task.is_pending:
            self.discard([item])
            return
        stream: Stream = task.stream
        if stream.lineage and stream.lineage.node != node:  # a retry, and the earlier items may be lost
            stream.lineage.replace_all(stream.want)
            stream.lineage = None
        if (ref := stream.accept(index, item)) is None:
            self.discard([item])
        elif isinstance(item, Stored) and (entry := stream.lineage or self._new_lineage(task, node)):
            stream.lineage = entry
            entry.add_result(index, self._references.track(ref))

    async def await_consumed(self, request: m.AwaitConsumed) -> int | None:
        stream = (task := self.pending.get(request.task_id)) and task.stream  # another thread may settle it
        return await stream.await_consumed(request.count, request.attempt) if stream else STOP

    def _new_lineage(self, task: Task, node: NodeRef) -> LineageEntry | None:
        if not task.may_retry:
            return None
        entry = LineageEntry(task, node, self._me.peer, self._lineage_bytes, pin=node != self._me.node.ref)
        self._lineage_bytes += entry.own_bytes
        return entry

    def discard(self, results: Any) -> None:
        for payload in () if isinstance(results, Failure) else results:
            if isinstance(payload, Stored):
                self._references.free_stored(payload.node, [payload.key])

    def discard_unanswered(self, task: Task, node: NodeRef) -> None:
        """Free what a lost or failed attempt has stored and not delivered, or may yet store."""
        if task.stream:
            keys = [and_later_items(result_key(object_id(task.id, task.stream.delivered + 1), task.attempt))]
        else:
            keys = [
                result_key(object_id(task.id, i), task.attempt) for i in range(task.plan.spec.num_returns)
            ]
        self._references.free_stored(node, keys)

    def settle(self, task: Task, results: Sequence[Payload] | Failure, *, quietly: bool = False) -> None:
        """Of a reply, a cancel and a death, the first wins. With `quietly`, an error is never printed."""
        returns, stream = task.returns, task.stream
        if task.link is None:
            task.pins, task.dependencies, task.arguments, task.stream = (), (), b"", None
        if task.state is not (state := SETTLED_EARLY if task.link else SETTLED):
            task.move_to(state)
        if not returns:  # it was settled before
            if task.scope and task.descendants_on:
                task.scope.update(task)
            return
        task.returns = ()
        del self.pending[task.id]
        failure = None
        payloads: Iterable[Payload]
        if isinstance(results, Failure):
            self._note_failure(task, failure := results, quietly)
            payloads = itertools.repeat(results)
        else:
            self.history.finished[task.plan.spec.full_name] += 1
            payloads = results
        if task.scope:
            task.scope.update(task)
        for ref, payload in zip(returns, payloads):  # noqa: B905, since a keyword makes zip slow
            if type(payload) is bytes and not ref._listeners:
                ref._payload = payload
            else:
                self._results.resolve(ref, payload)
        if stream:
            stream.finish(failure)

    def _note_failure(self, task: Task, failure: Failure, quietly: bool) -> None:
        spec, scope = task.plan.spec, task.scope
        is_cancelled = task.cancelled or failure is CANCELLED
        self.history.add_failure(task, failure, "cancelled" if is_cancelled else "failed")
        if is_cancelled or spec.target == "__ray_terminate__" or (scope and scope.is_stopping):
            return
        if scope and scope.supervisor:
            self._scopes.watch_failure(scope, failure)
        elif not quietly:
            self._printer.watch(spec.name, failure)

    def fail(self, task: Task, failure: Failure, *, quietly: bool = False) -> None:
        """Each task gets its own copy of `failure`, so that fetching one does not count for the others."""
        self.settle(task, CANCELLED if task.cancelled else failure.replace(), quietly=quietly)

    def retry_or_fail(
        self, tasks: Sequence[Task], failure: Failure, reason: str, quietly: bool = False
    ) -> None:
        """These tasks may have started, and were then lost."""
        again = []
        for task in tasks:
            if task.is_pending and task.may_retry:
                self._count_retry(task, failure)
                again.append(task)
            else:
                self.fail(task, failure, quietly=quietly)
        if again and not quietly:
            self._printer.warn_of_retry(again[0].plan.spec.name, reason, again[0].attempt)
        self.requeue(again)

    def time_out(self, overdue: list[Task], death: Death | None, *, may_retry: bool = True) -> None:
        """Retry or fail what `split_overdue` has picked."""
        for task in overdue:
            failure = timeout_failure(
                task.plan.spec, f"did not yield, so its worker was killed:{death and death.detail}"
            )
            if may_retry and task.is_pending and task.may_retry and task.plan.spec.retry_timeouts:
                self._count_retry(task, failure)
                self.requeue([task])
            else:
                self.fail(task, failure)

    def _count_retry(self, task: Task, failure: Failure) -> None:
        self.history.add_failure(task, failure, "retried")
        task.attempt += 1
        if task.stream:
            task.stream.start_over(task.attempt)

    def requeue(self, tasks: Sequence[Task]) -> None:
        """These tasks, which no worker has any more, go first and in this order."""
        by_submitter: dict[Submitter, list[Task]] = {}
        for task in tasks:
            if task.cancelled:
                self.settle(task, CANCELLED)
            else:
                task.move_to(QUEUED)
                by_submitter.setdefault(task.submitter, []).append(task)
        for submitter, some in by_submitter.items():
            submitter.put_back(some)

    def descendants_ended(self, task_id: bytes, link: Connection) -> None:
        if task := self.ancestors.get(task_id):
            task.descendants_on = tuple(other for other in task.descendants_on if other is not link)
            if not task.descendants_on:
                del self.ancestors[task_id]
                if task.scope:
                    task.scope.update(task)

    def abandon(self, failure: Failure) -> None:
        for task in list(self.pending.values()):
            task.cancelled = True
            self.settle(task, failure)


def split_overdue(lost: list[Task], death: Death | None) -> tuple[list[Task], list[Task]]:
    """The task whose timeout killed the worker, if there is one, and the others that were lost with it."""
    overdue = [task for task in lost if death and task.id.hex() == death.overdue_task]
    return overdue, [task for task in lost if task not in overdue]
