"""Watches the memory of a node and of its workers, and kills a worker before the kernel has to."""

from __future__ import annotations

import logging
import math
import time

import trio

from tinyray._model.claims import Tally
from tinyray._process import machine, title, usage
from tinyray._raylet.pool import WorkerPool
from tinyray._raylet.scheduler import Scheduler
from tinyray._raylet.victims import Use, choose_victim
from tinyray._raylet.workers import Worker, WorkerState

_FULL = 0.95  # of the host's or the cgroup's memory
_NEGLIGIBLE = 0.01  # of that memory: if all the workers together use less, none is killed
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 1.0
_FASTEST_BYTES_PER_SECOND = 8e9  # at which memory is taken to fill up, in choosing the pause
_PAUSE_PER_CPU_SECOND = 20  # so that looking takes at most a twentieth of a CPU
_ANSWER_SECONDS = 0.2
_EXIT_SECONDS = 2  # for which the next victim is spared, while the last one's memory is given back
_SHORTEST_TASK_LIMIT_SECONDS, _LONGEST_TASK_LIMIT_SECONDS = 1, 32
_MOST_LISTED = 10

logger = logging.getLogger("tinyray")


class MemoryMonitor:
    def __init__(self, pool: WorkerPool, scheduler: Scheduler, limit: float | None) -> None:
        """`limit` is in bytes, for all the workers together. With None, the machine's memory is the limit."""
        self._pool = pool
        self._scheduler = scheduler
        self._table = scheduler.table
        self._limit = limit
        self._starts: dict[Worker, tuple[int, float]] = {}  # the number of its task, and when that was seen
        self._task_limit_seconds = 0
        self._task_limits_end = -math.inf

    async def run(self) -> None:
        while True:
            await self._pool.starts.until(lambda: self._pool.workers or self._table.task_limits)
            began = time.thread_time()
            self._enforce_max_memory()
            self._note_task_starts()
            headroom = self._headroom()
            is_full = headroom < 0 and self._measure()[1] > 0
            cost = time.thread_time() - began
            if is_full and await self._kill_if_full():
                continue
            if self._table.task_limits and trio.current_time() >= self._task_limits_end:
                self._table.task_limits.clear()
                self._scheduler.reschedule()
            await trio.sleep(max(_SHORTEST_PAUSE_SECONDS, cost * _PAUSE_PER_CPU_SECOND))
            pause = min(headroom / _FASTEST_BYTES_PER_SECOND, _LONGEST_PAUSE_SECONDS)
            with trio.move_on_after(max(0, pause - _SHORTEST_PAUSE_SECONDS)):
                await self._pool.starts.until(self._workers_with_max_memory)

    def _headroom(self) -> float:
        """Below zero if the node may be out of memory. It is quick, and may count too much as used."""
        if self._limit is None:
            return min((_FULL * total - used for used, total in machine.memory_in_use()), default=math.inf)
        if self._limit == math.inf:
            return math.inf
        trees = _trees(list(self._pool.workers.values()))
        return self._limit - sum(map(usage.most_memory_bytes, trees.values()))

    def _workers_with_max_memory(self) -> list[Worker]:
        return [worker for worker in self._pool.workers.values() if worker.kind.max_memory]

    def _enforce_max_memory(self) -> None:
        # A worker that is killed before its work starts would only be replaced, again and again.
        at_work = [worker for worker in self._workers_with_max_memory() if _has_started(worker)]
        for worker, pids in _trees(at_work).items():
            limit = worker.kind.max_memory
            if usage.most_memory_bytes(pids) > limit and (used := usage.memory_bytes(pids)) > limit:
                text = f"it used {_megabytes(used)}, and its max_memory is {_megabytes(limit)}"
                self._pool.end(worker, "out_of_memory", 0, text)

    def _note_task_starts(self) -> None:
        """A lease serves many tasks, and the raylet is not told when each starts."""
        earlier, self._starts = self._starts, {}
        for worker, lease in self._table.by_worker.items():
            if lease.request.holder:
                number = worker.process.claims.read().started
                seen = earlier.get(worker)
                self._starts[worker] = seen if seen and seen[0] == number else (number, trio.current_time())

    def _measure(self) -> tuple[dict[Worker, int], int, str]:
        """What each worker uses, by how much the node is over its limit, and the same in words."""
        trees = _trees(list(self._pool.workers.values()))
        sizes = {worker: usage.memory_bytes(pids) for worker, pids in trees.items()}
        ours = sum(sizes.values())
        if self._limit is not None:
            text = (
                f"the node's workers used {_megabytes(ours)}, and memory_limit is {_megabytes(self._limit)}"
            )
            return sizes, math.ceil(ours - self._limit), text
        used, total = max(machine.memory_in_use(), key=lambda pair: pair[0] - _FULL * pair[1], default=(0, 0))
        text = (
            f"{_megabytes(used)} of the node's {_megabytes(total)} were in use, which is over {_FULL:.0%}. "
            f"Its workers used {_megabytes(ours)}, and the object store and other processes the rest"
        )
        return sizes, math.ceil(used - _FULL * total) if ours > _NEGLIGIBLE * total else 0, text

    async def _kill_if_full(self) -> bool:
        """Kill one worker if the node is out of memory even without its idle ones. Say whether it did."""
        await self._scheduler.retire_idle_workers(_ANSWER_SECONDS)
        self._note_task_starts()
        tallies = {worker: worker.process.claims.read() for worker in self._pool.workers.values()}
        sizes, excess, summary = self._measure()
        if excess <= 0:
            return False
        uses = [self._use(worker, size, tallies[worker]) for worker, size in sizes.items()]
        victim, cause = choose_victim(uses, excess)
        worker = self._pool.workers[victim.worker_id]
        if (lease := self._table.by_worker.get(worker)) and lease.answer and lease.request.holder:
            self._table.revoke(lease)
            if worker.process.claims.read()[1:] != tallies[worker][1:]:  # that task is over: look again
                self._scheduler.reschedule()
                return False
            others = sum(use.activity == "task" and use is not victim for use in uses)
            self._table.task_limits[lease.request.demand] = max(1, others)
            self._extend_task_limits()
        self._pool.end(worker, cause, 0, self._explain(summary, uses, victim))
        with trio.move_on_after(_EXIT_SECONDS):
            await worker.process.wait()
        return True

    def _extend_task_limits(self) -> None:
        """Set when the limits on running tasks end. The time doubles if another kill soon follows."""
        now = trio.current_time()
        if now < self._task_limits_end + _LONGEST_TASK_LIMIT_SECONDS:
            self._task_limit_seconds = min(2 * self._task_limit_seconds, _LONGEST_TASK_LIMIT_SECONDS)
        else:
            self._task_limit_seconds = _SHORTEST_TASK_LIMIT_SECONDS
        self._task_limits_end = now + self._task_limit_seconds

    def _use(self, worker: Worker, size: int, tally: Tally) -> Use:
        lease = self._table.by_worker.get(worker)
        if lease and worker.actor:
            return Use(worker.id, size, "actor", lease.request.demand.is_retriable, lease.granted_at)
        if not (lease and lease.request.holder and tally.running):
            return Use(worker.id, size, "idle", started_at=-math.inf)
        started_at = self._starts[worker][1] if tally.finished > lease.finished_before else lease.granted_at
        is_blocked, is_retriable = worker.state is WorkerState.BLOCKED, lease.request.demand.is_retriable
        return Use(
            worker.id,
            size,
            "blocked task" if is_blocked else "task",
            is_retriable,
            started_at,
            not tally.finished,
        )

    def _explain(self, summary: str, uses: list[Use], victim: Use) -> str:
        """The name of a task is in its worker's title, which can be read whoever holds the GIL."""
        largest = sorted(uses, key=lambda use: (use is not victim, -use.bytes))[:_MOST_LISTED]
        lines = [f"{summary}:"]
        for use in sorted(largest, key=lambda use: -use.bytes):
            worker = self._pool.workers[use.worker_id]
            peer = worker.peer
            name = title.shown_by(peer.pid) if peer and use.activity.endswith("task") else worker.class_name
            words = use.activity, name, peer and f"(pid {peer.pid})", use is victim and "<- killed"
            lines.append(f"{_megabytes(use.bytes):>12}  {' '.join(word for word in words if word)}")
        if rest := len(uses) - len(largest):
            lines.append(f"  and {rest} smaller workers")
        # A task's owner reports the kill too.
        level = logging.INFO if victim.activity.endswith("task") else logging.WARNING
        logger.log(level, "a worker was killed, because %s", text := "\n".join(lines))
        return text


def _has_started(worker: Worker) -> bool:
    return bool(worker.actor or worker.process.claims.read().started)


def _trees(workers: list[Worker]) -> dict[Worker, list[int]]:
    """The processes of each worker that has started, and that this monitor has not killed."""
    pids = {w: w.peer.pid for w in workers if w.peer and not (w.order and w.order.detail)}
    trees = usage.process_trees(pids.values())
    return {worker: trees[pid] for worker, pid in pids.items()}


def _megabytes(count: float) -> str:
    return f"{count / 1e6:,.1f} MB"
