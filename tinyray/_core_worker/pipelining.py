"""Which tasks are sent to a worker that is still busy, and which of them to take back.

There are two reasons to send a task early. Short tasks go in batches, which saves a round trip each. And a
driver sends tasks ahead, so that its workers have something to run while it holds its GIL.

Such a task still counts as waiting. Closing its lease takes it back, with no help from the worker.
"""

from __future__ import annotations

import heapq
import itertools
from collections import deque

from tinyray._core_worker.lease import Lease
from tinyray._core_worker.task import QUEUED, Task
from tinyray._model.payloads import Stored, size_of

TICK_SECONDS = 0.025
STALLED_TICKS = 2  # the first may come at once, so by the second a task has run for a whole tick
BATCH_TASKS = 128
AHEAD_SHORT_TASKS = 24  # for each lease; few, since a function that has been quick may be slow this time

_BATCH_SECONDS = 0.003
_AHEAD_SECONDS = 10
_AHEAD_TASKS = 256
_AHEAD_UNTIMED_TASKS = 64
_AHEAD_BYTES = 800_000  # about what a socket takes unread
_OVERTAKEN_SECONDS = 0.2
_OVERTAKEN_FACTOR = 4  # times the usual duration


def batch_size(task: Task) -> int:
    """More than one if the task has proved short."""
    seconds = task.plan.code and task.plan.code.seconds
    return min(BATCH_TASKS, int(_BATCH_SECONDS / seconds)) if seconds else 0


def send_batch(waiting: deque[Task], lease: Lease, share: int) -> None:
    batch: list[Task] = []
    plan, room = None, 0
    while waiting and len(batch) < share:
        task = waiting[0]
        if task.plan is not plan:
            plan, room = task.plan, min(batch_size(task), _how_many_fit(task)) - len(lease.tasks)
            if plan.max_retries == 0 and not lease.link.is_neighbour:
                break  # were that host lost, nobody could tell that this task had not started
        if len(batch) >= room:
            break
        if waiting.popleft().state is QUEUED:
            batch.append(task)
    if batch:
        lease.send(batch)


def send_ahead(waiting: deque[Task], leases: list[Lease], share: int, *, short_too: bool) -> None:
    """Give each task to the lease that has the fewest, up to `share` each.

    Only leases on this node count, since the loss of another node would cost each task a retry.
    """
    queues: list[tuple[int, int, list[Task]]] = [
        (len(lease.tasks), index, [])
        for index, lease in enumerate(leases)
        if lease.link.is_neighbour and not lease.link.channel.backlog
    ]
    heapq.heapify(queues)
    while waiting and queues:
        task, (length, index, batch) = waiting[0], queues[0]
        if task.state is QUEUED:
            if length >= share or length >= _longest_queue_for(task, short_too):
                break
            batch.append(task)
            heapq.heapreplace(queues, (length + 1, index, batch))
        waiting.popleft()
    for _, index, batch in queues:
        if batch:
            leases[index].send(batch)


def _longest_queue_for(task: Task, short_too: bool) -> int:
    if task.plan.spec.max_calls:
        return 0
    if batch_size(task) > 1:
        longest = AHEAD_SHORT_TASKS if short_too else 0
    else:
        seconds = _seconds_of(task)
        longest = min(_AHEAD_TASKS, int(_AHEAD_SECONDS / seconds)) if seconds else _AHEAD_UNTIMED_TASKS
    return min(longest, _how_many_fit(task))


def _how_many_fit(task: Task) -> int:
    """How many tasks of this size fit in a socket. The rest would be copied, and sent by another thread."""
    if type(task.arguments) is bytes and not task.dependencies:
        return 2 + _AHEAD_BYTES // (1 + len(task.arguments))
    values = (task.arguments, *(ref._payload for _, ref in task.dependencies))
    return 2 + _AHEAD_BYTES // (1 + sum(size_of(value) for value in values if type(value) is not Stored))


def held_up(lease: Lease) -> int:
    """How many of its tasks would start sooner on another worker."""
    if (behind := len(lease.tasks) - 1) <= 0:
        return 0
    is_brief = 0 < behind * _seconds_of(lease.last_task) <= 2 * _BATCH_SECONDS
    return 0 if is_brief and lease.running_ticks < STALLED_TICKS else behind


def out_of_order(leases: list[Lease]) -> tuple[Lease, ...]:
    """A lease on which a task waits behind an unusually long one, and a lease that has overtaken it."""
    for slow in leases:
        seconds = slow.running_ticks * TICK_SECONDS
        if len(slow.tasks) > 1 and seconds >= _OVERTAKEN_SECONDS:
            _, second = itertools.islice(slow.tasks.values(), 2)
            if seconds > _OVERTAKEN_FACTOR * _seconds_of(second):
                for quick in leases:  # ids grow with each task that this process submits
                    if quick is not slow and quick.tasks and next(iter(quick.tasks.values())).id > second.id:
                        return slow, quick
    return ()


def _seconds_of(task: Task) -> float:
    return (task.plan.code and task.plan.code.seconds) or 0
