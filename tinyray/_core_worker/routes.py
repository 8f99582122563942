"""The step from `.remote()` to a submitted task: a user stage that pickles, and then one commit.

The commit is a third of the cost. So a task that would only join a long queue makes none: it is submitted at
the start of the next commit, on any thread.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tinyray._boundary import commit, is_inside, later, let_commit_end, run_queued
from tinyray._core_worker.generator import ObjectRefGenerator
from tinyray._core_worker.parts import Parts
from tinyray._core_worker.ref import Ref
from tinyray._core_worker.scopes import TaskScope
from tinyray._core_worker.task import Plan, Submitter, Task
from tinyray._core_worker.threads import Finalizer
from tinyray._core_worker.values import NO_ARGUMENTS
from tinyray._core_worker.waiting import Waits
from tinyray._objects.serialization import dump_error
from tinyray.exceptions import RaySystemError

_READ_EVERY = 64  # one task in so many reads the replies, so that workers get work during a long run
_COMMIT_EVERY = 16  # one task in so many makes its own commit all the same


class Route:
    """Everything about a call but its arguments, worked out once for one session."""

    def __init__(
        self,
        core: Parts,
        waits: Waits,
        plan: Plan,
        find: Callable[[], Submitter],
        pinned: Ref | None = None,
        admit: Callable[[Task], None] | None = None,
    ) -> None:
        """Every pending call holds `pinned`. `admit` may refuse a call. It and `find` run in a commit."""
        self.worker = core
        self._waits = waits
        self._plan = plan
        self._find = find
        self._pinned = pinned
        self._admit = admit
        self._submitter: Submitter | None = None

    def submit(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        core, spec = self.worker, self._plan.spec
        if core.me.ended:
            self._refuse()
        payload, dependencies, pins = (
            core.values.arguments(spec.name, args, kwargs) if args or kwargs else NO_ARGUMENTS
        )
        task = core.tasks.new_task(self._plan, payload, dependencies, (pins, self._pinned))
        result: Any = (
            task.returns[0] if spec.num_returns == 1 else list(task.returns[: spec.num_returns]) or None
        )
        if task.stream:
            result = ObjectRefGenerator(task.stream, self._waits, result)
        if is_inside():  # a finalizer's call is no child of whatever it has cut into
            core.loop.commit(functools.partial(self._start, task, result, None))
        elif (
            (submitter := self._submitter)
            and submitter.has_backlog()
            and task.id[-1] % _COMMIT_EVERY
            and not (self._admit or dependencies or task.stream)
            and core.scopes.is_at_root()
        ):
            later(functools.partial(self._start, task, result, core.scopes.root))
            let_commit_end()
            if not submitter.has_backlog():  # another thread has just emptied the queue
                run_queued()
        else:
            with commit:
                if self._admit:
                    self._admit(task)
                self._start(task, result, core.scopes.current())
        return result

    def _start(self, task: Task, result: Any, scope: TaskScope | None) -> None:
        core = self.worker
        if task.id[-1] % _READ_EVERY == 0:
            core.network.catch_up()
        if task.stream:
            task.stream.reader = core.finalizers.watch(result, task.stream.drop, Finalizer)
        if self._submitter is None:
            self._submitter = self._find()
        core.tasks.submit(task, self._submitter, scope)
        if core.me.ended:  # since `submit` looked
            core.tasks.abandon(dump_error(RaySystemError(core.me.ended)))

    def _refuse(self) -> None:
        me = self.worker.me
        if self._pinned:
            me.check_usable(self._pinned)
        me.check_running()
