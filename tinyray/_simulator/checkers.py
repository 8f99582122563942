"""The rules that must hold at every moment. They are judged by what the simulated processes really do."""

from __future__ import annotations

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from tinyray._core_worker.ref import Ref
from tinyray._model.ids import OBJECT_ID_BYTES
from tinyray._model.payloads import Payload, RefName, Stored
from tinyray._objects.serialization import Buffer
from tinyray._simulator.call_checkers import GeneratorChecker, GroupChecker
from tinyray._simulator.cluster import Cluster
from tinyray._simulator.core import SimulatedCore
from tinyray._simulator.holder import Holder
from tinyray._simulator.machine import Process
from tinyray._simulator.rules import (
    ATTEMPTS,
    IN_USE,
    KILLS,
    LEAKS,
    NAMES,
    NURSERY,
    ORDER,
    RESOURCES,
    SETTLES,
    SLACK_SECONDS,
    STORE,
)
from tinyray._wire import messages as m
from tinyray._wire.calls import LeaseTerms

_RAYLET_SLACK_SECONDS = 0.001


class Checkers:
    def __init__(self, world: Cluster) -> None:
        self.clients: dict[Process, SimulatedCore] = {}
        self.users: dict[Holder, LeaseTerms | None] = {}
        self.killed: dict[str, float] = {}  # by actor, the first incarnation that may go on living
        self.broken_links: dict[Process, None] = {}  # callers who may have given up on a call that runs
        self.registered: dict[str, None] = {}  # actors whose creation was acknowledged
        self.raised: set[bytes] = set()  # calls that raised, whose retry may run after later calls
        self.running_calls: Counter[Process] = Counter()
        self.generators = GeneratorChecker(world)
        self.groups = GroupChecker(world)
        self.world = world
        self._checksums: dict[bytes, int] = {}  # by key
        self._fail = world.history.fail
        self._by_id: dict[str, Process] = {}
        self._holders: defaultdict[bytes, dict[Process, None]] = defaultdict(dict)
        self._runs_left: dict[bytes, int] = {}
        self._incarnations: dict[tuple[str, int], Process] = {}
        self._latest_calls: dict[tuple[Process, str], bytes] = {}  # on each actor, from each caller
        world.network.on_request = self._on_request

    def watch(self, process: Process, core: SimulatedCore) -> None:
        self.clients[process] = core
        self._by_id[core.me.peer.id] = process
        resolve, adopt = core.results.resolve, core.references.adopt

        def resolve_once(ref: Ref, payload: Payload) -> None:
            if ref._payload is not None:
                self._fail(SETTLES, process, "settled", ref._id, "twice")
            resolve(ref, payload)

        def adopt_noted(name: RefName, via: Ref | None = None) -> Ref:
            self._holders[name[0]][process] = None
            return adopt(name, via)

        vars(core.results)["resolve"] = resolve_once
        vars(core.references)["adopt"] = adopt_noted

        def on_read(stored: Stored, parts: Sequence[Buffer]) -> None:
            if self._checksums.get(stored.key) != _checksum(parts):
                self._fail(STORE, process, "reads other bytes in", stored, "than were written")

        def on_full(error: Exception) -> None:
            if self.world.can_spill:
                self._fail(STORE, process, "is refused:", error)

        core.on_write = lambda stored, parts: self._checksums.update({stored.key: _checksum(parts)})
        core.on_read, core.on_full = on_read, on_full

    def counts_as_dead(self, process: Process) -> bool:
        """Dead, or on a node that the cluster takes for dead."""
        core = self.clients.get(process)
        return not process.is_alive or bool(core and not self.world.is_member(core.me.node.ref.id))

    def hosts_of(self, actor_id: str, before: float) -> Iterator[Process]:
        for process, core in self.clients.items():
            if process.is_alive and core.me.actor and core.me.actor[0].id == actor_id:  # noqa: SIM102
                if core.me.actor[1] < before:
                    yield process

    # What programs report.

    def submitted(self, task_id: bytes, max_retries: int) -> None:
        self._runs_left[task_id] = 1 + max_retries

    def runs(self, user: Holder, task_id: bytes, caller_id: str) -> None:
        process, actor = user.process, user.core.me.actor
        self.world.history.note(process, "runs", task_id)
        self.running_calls[process] += 1
        is_serial = actor and actor[0].max_concurrency == 1 and not actor[0].concurrency_groups
        if is_serial and task_id not in self.raised and self._by_id[caller_id] not in self.broken_links:
            if task_id < (latest := self._latest_calls.get((process, caller_id), b"")):
                self._fail(ORDER, process, "runs", task_id, "after", latest)
            self._latest_calls[process, caller_id] = task_id
        if task_id in self._runs_left:  # or it rebuilds a lost object
            self._runs_left[task_id] -= 1
            if self._runs_left[task_id] < 0:
                self._fail(ATTEMPTS, task_id, "ran again, on", process)

    def started(self, user: Holder, terms: LeaseTerms | None) -> None:
        self.users[user] = terms
        if terms is None:
            return
        host = user.process.host
        used: Counter[str] = Counter()
        for other, held in self.users.items():
            if held and other.process.is_alive and other.process.host is host:
                used.update(dict(held.shape))
        del used["CPU"]  # which a blocked task lends out
        for name, amount in used.items():
            if amount > user.core.me.node.resources.get(name, 0):
                self._fail(RESOURCES, host.name, "runs work that needs more", name, "than it has")
        if actor := user.core.me.actor:
            self.world.history.note(user.process, "constructs", actor[0], "incarnation", actor[1])
            if self._incarnations.setdefault((actor[0].id, actor[1]), user.process) is not user.process:
                self._fail(ATTEMPTS, actor[0], "has incarnation", actor[1], "constructed twice")
            self._check_gone(actor[0].id, actor[1], "its next incarnation has started")

    def finished(self, user: Holder) -> None:
        self.check_held(user)
        del self.users[user]

    def kill_returned(self, actor_id: str, spared: float, grace: float) -> None:
        self.killed[actor_id] = max(spared, self.killed.get(actor_id, 0))

        def check() -> None:
            if self.world.is_faultless:
                self._check_gone(actor_id, spared, "its deadline has passed")

        self.world.timeline.after(grace + SLACK_SECONDS, check)

    def killed_for_good(self) -> set[str]:
        return {actor_id for actor_id, spared in self.killed.items() if spared == math.inf}

    def found(self, user: Holder, handle: Ref, killed_before: set[str]) -> None:
        """`get_if_exists` has returned an actor that was there already."""
        owner = self._by_id.get(handle._owner.id)
        if handle.hex() in killed_before:
            self._fail(NAMES, user.process, "finds", handle.hex(), "after a kill of it has returned")
        if (
            owner
            and self._is_freed(handle, self.clients[owner])
            and not self._may_be_lost(handle, user, owner)
        ):
            self._fail(NAMES, user.process, "finds", handle.hex(), "though its last handle has gone")

    def kill_was_awaited(self, actor_id: str, spared: int) -> None:
        self._check_gone(actor_id, spared, "kill(wait=True) has returned")

    def nursery_ended(self, tasks: list[bytes], actors: list[str]) -> None:
        for actor_id in actors:
            self._check_gone(actor_id, math.inf, "its nursery has ended")
        for user in self.users:
            if user.task_id in tasks and not self.counts_as_dead(user.process):
                self._fail(NURSERY, user.process, "still runs", user.task_id)

    def job_was_finished(self, job_id: str) -> None:
        world = self.world
        for process, boot in world.workers.items():
            if process.is_alive and boot.job.id == job_id and world.is_member(boot.node.ref.id):
                self._fail(LEAKS, process, "lives though the shutdown of", job_id, "has returned")

    def check_held(self, user: Holder) -> None:
        for ref in (*user.refs, *(handle.ref for handle in user.handles)):
            owner = self._by_id.get(ref._owner.id)
            if owner and self._is_freed(ref, self.clients[owner]) and not self._may_be_lost(ref, user, owner):
                self._fail(IN_USE, user.process, "holds", ref._id, "which has been freed")

    def _is_freed(self, ref: Ref, owner: SimulatedCore) -> bool:
        is_handle = len(ref._id) != OBJECT_ID_BYTES  # even its owner may have found it by name
        if (is_handle or ref._owner is not owner.me.peer) and owner.references.find(ref._id) is None:
            return True
        stored = ref._payload
        if not isinstance(stored, Stored):
            return False
        homes = (node for node in self.world.nodes if node.id == stored.node.id and node.process.is_alive)
        return any(
            stored.key not in node.raylet.objects.store.blocks and self.world.is_member(node.id)
            for node in homes
        )

    def _may_be_lost(self, ref: Ref, user: Holder, owner: Process) -> bool:
        """A ref on its way is pinned only by its sender, so any holder's failure may rightly lose it."""
        return any(
            self.counts_as_dead(process) or process in self.broken_links or self.clients[process].me.ended
            for process in (owner, user.process, *self._holders[ref._id])
        )

    def _check_gone(self, actor_id: str, before: float, when: str) -> None:
        for process in self.hosts_of(actor_id, before):
            if not self.counts_as_dead(process):
                self._fail(KILLS, actor_id, "still lives in", process, "though", when)

    def _on_request(self, receiver: Process, request: object) -> None:
        if isinstance(request, m.KillLocalActor) and (victim := self._by_id.get(request.worker_id)):

            def check() -> None:
                if victim.is_alive:
                    self._fail(KILLS, victim, "outlived the deadline that", receiver, "was given")

            self.world.timeline.after(request.grace_seconds + _RAYLET_SLACK_SECONDS, check)


def _checksum(parts: Sequence[Buffer]) -> int:
    return zlib.crc32(b"".join(parts))
