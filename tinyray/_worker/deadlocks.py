"""Finds calls that wait for each other in a circle, and breaks it by raising in one `get`.

When a wait has lasted a while, its worker asks the owner of each ref what that waits for, then asks the
worker that runs that call, and so on. Anything that is unknown or has a time limit is assumed to end by
itself. So is every wait that began later, which means that only the newest wait in a circle raises. The
answers are not all from one moment, so the search has to find the same circle twice.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping
from typing import Any

import trio

from tinyray._boundary import commit
from tinyray._core_worker.blockers import MOST_BRANCHES, blocker_of_object, on_object
from tinyray._core_worker.core_worker import CoreWorker
from tinyray._core_worker.waiting import Waiter
from tinyray._wire import messages as m
from tinyray._wire.directory import PeerDied
from tinyray._worker.inbox import Call, Caller, Inbox
from tinyray._worker.tracebacks import stack_of
from tinyray.exceptions import DeadlockError

Graph = dict[m.Step, m.Blocker | None]

_SECOND_LOOK_SECONDS = 0.3
_ANSWER_SECONDS = 2
_MOST_STEPS = 5000


class DeadlockFinder:
    def __init__(
        self,
        core: CoreWorker,
        inbox: Inbox,
        callers: Mapping[Caller, object],
        event_loops: Mapping[int, Any],
        constructor_thread: Callable[[], int | None],
    ) -> None:
        self._core = core
        self._inbox = inbox
        self._callers = callers
        self._event_loops = event_loops  # asyncio's, by thread
        self._constructor_thread = constructor_thread

    # What this worker knows

    def wait_of(self, call: Call) -> Waiter | None:
        """The wait that the call's own code is in, or one that blocks its whole event loop."""
        waiters = [waiter for waiter in list(self._core.waits.active) if waiter.thread == call.thread]
        if blocking := [waiter for waiter in waiters if not waiter.is_async]:
            return blocking[-1]
        own = [waiter for waiter in waiters if waiter.call is call]
        return own[0] if len(own) == 1 and _awaits_a_ref(call.coroutine) else None

    def describe_wait(self, task_id: bytes) -> m.Row:
        """For `why`."""
        if (call := self._inbox.running.get(task_id)) is None or (waiter := self.wait_of(call)) is None:
            return {}
        place = "".join(f"{f.filename}:{f.lineno}" for f in self._stack_of(waiter, call)[-1:])
        return {
            "blocked": {
                "at": place,
                "on": [r.hex() for r in waiter.refs if r._payload is None][:MOST_BRANCHES],
            }
        }

    def blocker_of(self, step: m.Step) -> m.Blocker | None:
        """None if it may end by itself."""
        if step.kind == "object":
            return blocker_of_object(self._core, step.id)
        if step.kind == "constructor":
            if not (actor := self._core.me.actor) or actor[0].id != step.id.hex():
                return None
            thread = self._constructor_thread()
            waiter = next((one for one in list(self._core.waits.active) if one.thread == thread), None)
            return self._describe(waiter, None) if waiter else None
        if call := self._inbox.running.get(step.id):
            waiter = None if call.cancelled or call.spec.timeout else self.wait_of(call)
            if waiter and waiter.call is not call and isinstance(waiter.call, Call):
                return m.Blocker(1, (self._step_of(waiter.call),))
            return self._describe(waiter, call) if waiter else None
        return self._ahead_of(step) if self._is_queued(step) else None

    def _describe(self, waiter: Waiter, call: Call | None) -> m.Blocker | None:
        if (
            waiter.is_timed
            or waiter.needed <= 0
            or (waiter.is_async and self._may_have_timers(waiter.thread))
        ):
            return None
        pending = [ref for ref in waiter.refs if ref._payload is None]
        steps = tuple(map(on_object, pending[:MOST_BRANCHES]))
        me = self._core.me
        name = call.spec.name if call else f"{me.actor and me.actor[0].class_name}.__init__"
        who = f"actor {me.actor[0].id[:8]}, " if me.actor else "a task, "
        place = "".join(f" at {f.filename}:{f.lineno}: {f.line}" for f in self._stack_of(waiter, call)[-1:])
        # Only this worker can see what its constructor waits for, so that wait ranks as the newest.
        rank = waiter.since if call else math.inf, me.peer.id, id(waiter)
        needed = waiter.needed - (len(pending) - len(steps))
        return m.Blocker(needed, steps, rank, f"{name} ({who}pid {me.peer.pid}) waits{place}")

    def _stack_of(self, waiter: Waiter, call: Call | None) -> list[Any]:
        return stack_of(waiter.thread, call.coroutine if call and waiter.is_async else None)

    def _may_have_timers(self, thread: int) -> bool:
        """A timeout around an `await` is a timer, and asyncio does not show which `await` it is for."""
        timers = getattr(self._event_loops.get(thread), "_scheduled", None)
        return timers is None or any(not timer.cancelled() for timer in list(timers))

    def _is_queued(self, step: m.Step) -> bool:
        caller_id, number, ticket = step.sending
        known = [
            c for c in self._callers if c.last_ticket >= 0 and (c.peer.id, c.number) == (caller_id, number)
        ]
        is_unread = not known or ticket > known[0].last_ticket
        return is_unread or any(
            call.task_id == step.id for queue in self._inbox.queues for call in queue.copy()
        )

    def _ahead_of(self, step: m.Step) -> m.Blocker | None:
        """What blocks a queued call on an actor. A queued task can move to another worker."""
        if (actor := self._core.me.actor) is None:
            return None
        limit = dict(actor[0].concurrency_groups).get(step.group, actor[0].max_concurrency)
        calls = [
            call for call in list(self._inbox.running.values()) if call.spec.concurrency_group == step.group
        ]
        if limit <= len(calls) <= MOST_BRANCHES:
            return m.Blocker(1, tuple(map(self._step_of, calls)))
        if calls and actor[0].async_backend and (waiter := self.wait_of(calls[0])) and not waiter.is_async:
            return m.Blocker(1, (self._step_of(calls[0]),))
        return None

    def _step_of(self, call: Call) -> m.Step:
        sending = call.caller.peer.id, call.caller.number, call.ticket
        return m.Step(self._core.me.peer, "call", call.task_id, sending, call.spec.concurrency_group)

    # The search

    async def check(self, waiter: Waiter) -> None:
        me = self._core.me
        if isinstance(waiter.call, Call):
            start = self._step_of(waiter.call)
        elif me.actor:
            start = m.Step(me.peer, "constructor", bytes.fromhex(me.actor[0].id))
        else:
            return
        own = self.blocker_of(start)
        if not (own and own.rank and own.rank[2] == id(waiter)):  # the call is no longer in this wait
            return
        if not (first := await self._circle(start, own.rank)):
            return
        await trio.sleep(_SECOND_LOOK_SECONDS)
        if await self._circle(start, own.rank) == first:
            lines = "".join(f"\n  {text}" for _, text in first)
            with commit:
                waiter.fail(
                    DeadlockError(
                        f"each of these calls waits for the next, and the last for the first:{lines}"
                    )
                )

    async def _circle(self, start: m.Step, rank: m.Rank) -> list[tuple[m.Rank, str]]:
        """The waits in the circle that begins at `start`. Empty if there is no circle."""
        graph = await self._explore(start, rank)
        stuck = _stuck(graph)
        around = _reachable(stuck, start) if start in stuck else []
        sources: dict[m.Step, list[m.Step]] = {step: [] for step in around}
        for step in around:
            for other in stuck[step]:
                sources[other].append(step)
        if not around or len(_reachable(sources, start)) < len(around):  # it only waits for another circle
            return []
        return [(blocker.rank, blocker.text) for step in around if (blocker := graph[step]) and blocker.rank]

    async def _explore(self, start: m.Step, rank: m.Rank) -> Graph:
        graph: Graph = {}
        unasked = [start]
        while unasked and len(graph) < _MOST_STEPS:
            by_peer: dict[Any, list[m.Step]] = {}
            for step in unasked:
                graph[step] = None
                by_peer.setdefault(step.peer, []).append(step)
            with trio.move_on_after(_ANSWER_SECONDS):
                async with trio.open_nursery() as nursery:
                    for steps in by_peer.values():
                        nursery.start_soon(self._ask, steps, rank, start, graph)
            found = (other for step in unasked if (blocker := graph[step]) for other in blocker.steps)
            unasked = [step for step in dict.fromkeys(found) if step not in graph]
        return graph

    async def _ask(self, steps: list[m.Step], rank: m.Rank, start: m.Step, graph: Graph) -> None:
        with contextlib.suppress(PeerDied):
            if steps[0].peer == self._core.me.peer:
                blockers = list(map(self.blocker_of, steps))
            else:
                blockers = list(
                    await self._core.directory.call_peer(steps[0].peer, m.FindBlockers(tuple(steps)))
                )
            for step, blocker in zip(steps, blockers, strict=True):
                if step.kind == "constructor" and step.id == start.id and step != start:
                    blocker = m.Blocker(1, (start,))
                if blocker and not (blocker.rank and blocker.rank > rank):
                    graph[step] = blocker


def _stuck(graph: Graph) -> dict[m.Step, list[m.Step]]:
    """The steps that can never end, each with those of them that it waits for."""
    stuck = {step: blocker for step, blocker in graph.items() if blocker}
    while freed := [s for s, b in stuck.items() if sum(other not in stuck for other in b.steps) >= b.needed]:
        for step in freed:
            del stuck[step]
    return {step: [other for other in blocker.steps if other in stuck] for step, blocker in stuck.items()}


def _reachable(edges: Mapping[m.Step, list[m.Step]], start: m.Step) -> list[m.Step]:
    found, seen = [start], {start}
    for step in found:
        found += (new := [other for other in dict.fromkeys(edges[step]) if other not in seen])
        seen.update(new)
    return found


def _awaits_a_ref(coroutine: Any) -> bool:
    """Directly, and not through a task or a future that something else might end."""
    while hasattr(coroutine, "cr_await"):
        coroutine = coroutine.cr_await
    return type(coroutine).__name__ == "coroutine_wrapper"
