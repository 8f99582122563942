"""The rules on when a call may run, and when it must: back-pressure and concurrency groups."""

from __future__ import annotations

import contextlib
import math
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping

import trio

from tinyray._core_worker.ref import Ref
from tinyray._core_worker.streams import Stream
from tinyray._core_worker.task import Task
from tinyray._model.specs import ActorState
from tinyray._simulator.cluster import Cluster
from tinyray._simulator.holder import Holder
from tinyray._simulator.machine import Process
from tinyray._simulator.rules import GROUPS, PAUSES, SLACK_SECONDS


class Generator:
    """A program's end of a generator task. Letting go of it drops the stream."""

    def __init__(self, stream: Stream, done: Ref, length: int) -> None:
        self.stream = stream
        self.done = done
        self.length = length  # unless it fails
        self.taken = 0


class GeneratorChecker:
    def __init__(self, world: Cluster) -> None:
        self._world = world
        self._readers: dict[bytes, tuple[Holder, weakref.ref[Generator]]] = {}
        self._paused_since: dict[tuple[bytes, Process], float] = {}

    def submitted(self, reader: Holder, generator: Generator) -> None:
        task_id = generator.stream.task_id
        self._readers[task_id] = reader, weakref.ref(generator, lambda _: self._dropped(task_id))

    def _dropped(self, task_id: bytes) -> None:
        if not self._world.history.scope.cancel_called:  # or the run is over, and so is its clock
            self._world.history.note("the reader of", task_id, "drops it")
            self.reader_left(task_id, "has dropped it")

    def yields(self, process: Process, task_id: bytes, index: int, backpressure: int) -> None:
        self._world.history.note(process, "yields item", index, "of", task_id)
        if backpressure and (generator := self._readers[task_id][1]()) and self._has_reader(task_id):  # noqa: SIM102
            if index - generator.taken >= backpressure:
                self._world.history.fail(
                    PAUSES, task_id, "yields item", index, "with", generator.taken, "taken"
                )

    @contextlib.contextmanager
    def paused(self, process: Process, task_id: bytes) -> Iterator[None]:
        self._paused_since[task_id, process] = trio.current_time()
        try:
            yield
        finally:
            self._paused_since.pop((task_id, process), None)

    def reader_left(self, task_id: bytes, how: str) -> None:
        """The generator must stop pausing, once the news has had time to reach it."""
        latest = trio.current_time() + SLACK_SECONDS / 2

        def check() -> None:
            for (paused_id, process), since in self._paused_since.items():
                if (
                    self._world.is_faultless
                    and paused_id == task_id
                    and since <= latest
                    and process.is_alive
                    and self._has_reader(task_id)
                ):
                    self._world.history.fail(PAUSES, task_id, "is still paused, though its reader", how)

        if self._world.is_faultless and task_id in self._readers:
            self._world.timeline.after(SLACK_SECONDS, check)

    def _has_reader(self, task_id: bytes) -> bool:
        reader = self._readers[task_id][0]
        me = reader.core.me
        is_member = self._world.is_member(me.node.ref.id) and me.job.id in self._world.gcs.jobs.running
        return reader.process.is_alive and is_member and not me.ended


class GroupChecker:
    def __init__(self, world: Cluster) -> None:
        self._world = world
        self._hosts: dict[str, Process] = {}  # of each actor that takes calls
        self._limits: dict[Process, Mapping[str, int]] = {}
        self._running: Counter[tuple[Process, str]] = Counter()
        self._free_since: dict[tuple[Process, str], float] = {}
        self._unstarted: set[bytes] = set()

    def serves(self, process: Process, actor_id: str, limits: Mapping[str, int]) -> None:
        self._hosts[actor_id], self._limits[process] = process, limits
        self._free_since.update({(process, group): trio.current_time() for group in limits})

    def exits(self, process: Process) -> None:
        self._limits.pop(process, None)

    def called(self, caller: Holder, actor_id: str, task: Task) -> None:
        """For a call that waits for no argument and for no earlier call."""
        world, group, now = self._world, task.plan.spec.concurrency_group, trio.current_time()
        task_id = task.id  # the task would pin its arguments
        self._unstarted.add(task_id)

        def check() -> None:
            host, actor = self._hosts.get(actor_id), world.gcs.actors.living.get(actor_id)
            task = caller.core.tasks.pending.get(task_id)
            is_due = task and not task.cancelled and task_id in self._unstarted and caller.process.is_alive
            is_open = host in self._limits and host.is_alive and actor and actor.state is ActorState.ALIVE
            if world.is_faultless and is_due and is_open and host and self._free_since[host, group] <= now:
                world.history.fail(GROUPS, task_id, "waits, though", host, "has room in group", repr(group))

        world.timeline.after(SLACK_SECONDS, check)

    @contextlib.contextmanager
    def running(self, process: Process, task_id: bytes, group: str) -> Iterator[None]:
        key, limit = (process, group), self._limits.get(process, {}).get(group, math.inf)
        self._unstarted.discard(task_id)
        self._running[key] += 1
        if self._running[key] > limit:
            self._world.history.fail(GROUPS, process, "runs", self._running[key], "in group", repr(group))
        if self._running[key] == limit:
            self._free_since[key] = math.inf
        try:
            yield
        finally:
            if self._running[key] == limit:
                self._free_since[key] = trio.current_time()
            self._running[key] -= 1
