"""An owner's part in the search for deadlocks: what each of its objects is waiting for."""

from __future__ import annotations

import sys

from tinyray._boundary import commit
from tinyray._core_worker.actor_submitter import GroupQueue
from tinyray._core_worker.links import Link
from tinyray._core_worker.parts import Parts
from tinyray._core_worker.ref import Ref
from tinyray._core_worker.task import WAITING, Task
from tinyray._model.ids import task_of
from tinyray._wire import messages as m

MOST_BRANCHES = 200  # refs followed from one wait; the rest are assumed to become ready


def on_object(ref: Ref) -> m.Step:
    return m.Step(ref._owner, "object", ref._id)


def blocker_of_object(core: Parts, object_id: bytes) -> m.Blocker | None:
    with commit:
        core.network.catch_up()
        task = core.tasks.pending.get(task_of(object_id))
        if task is None or task.cancelled:
            return None
        if (ref := core.references.find(object_id)) and ref._payload is not None:  # a generator's item
            return None
        steps = _steps_before(core, task)
        return m.Blocker(len(steps), tuple(steps)) if steps else None


def _steps_before(core: Parts, task: Task) -> list[m.Step]:
    queue, spec = task.submitter, task.plan.spec

    def at(link: Link, ticket: int) -> list[m.Step]:
        place = core.me.peer.id, link.number, ticket
        return [m.Step(link.worker, "call", task.id, place, spec.concurrency_group)]

    if isinstance(task.link, Link):
        return at(task.link, task.ticket)
    if task.state is WAITING:
        return [on_object(ref) for _, ref in task.dependencies if ref._payload is None][:MOST_BRANCHES]
    if not isinstance(queue, GroupQueue):  # it waits for resources
        return []
    if queue.waiting and queue.waiting[0].state is WAITING:
        return _steps_before(core, queue.waiting[0])
    if link := queue.actor.usable_link:
        return at(link, sys.maxsize)
    return [m.Step(core.me.peer, "constructor", queue.actor.id)]
