"""Each test breaks the production code from outside, and the ordinary seeds must notice."""

import pytest
import trio

from tinyray._core_worker.actors import Actors
from tinyray._core_worker.reference_counter import ReferenceCounter
from tinyray._core_worker.store_client import StoreClient
from tinyray._core_worker.streams import Stream
from tinyray._objects.allocator import PAGE, Allocator
from tinyray._raylet.leases import LeaseTable
from tinyray._raylet.pool import WorkerPool
from tinyray._simulator import rules
from tinyray._simulator.simulation import simulate
from tinyray._wire import messages as m
from tinyray._wire.leasing import LeaseSeeker
from tinyray._wire.rpc import Caller
from tinyray._worker.concurrency import Groups
from tinyray._worker.streaming import Streamer

pytestmark = pytest.mark.long

SEEDS_IN_CI = 500


def no_retry_of_kill_local_actor(monkeypatch):
    send = Caller._send

    def send_once(self, call):
        if call.failure and call.frame[2] == "KillLocalActor":
            call.failure = None
        else:
            send(self, call)

    monkeypatch.setattr(Caller, "_send", send_once)


def no_escalation(monkeypatch):
    end = WorkerPool.end

    def only_ask(self, worker, cause, grace_seconds):
        end(self, worker, cause, grace_seconds and float("inf"))

    monkeypatch.setattr(WorkerPool, "end", only_ask)


def force_exit_waits_for_tasks(monkeypatch):
    end = WorkerPool.end

    async def end_when_its_tasks_are_done(self, worker):
        while await self.call(worker, m.OfferRetirement()) is False:
            await trio.sleep(0.5)
        end(self, worker, "job_ended", 0)

    def end_politely(self, worker, cause, grace_seconds):
        if cause == "job_ended" and worker.peer:
            self._loop.spawn(end_when_its_tasks_are_done, self, worker)
        else:
            end(self, worker, cause, grace_seconds)

    monkeypatch.setattr(WorkerPool, "end", end_politely)


def forgotten_lease_cancel(monkeypatch):
    """The raylet does not remember a cancel that has overtaken its request."""
    cancel = LeaseTable.cancel
    monkeypatch.setattr(LeaseTable, "cancel", lambda self, id_: bool(self.find(id_)) and cancel(self, id_))


def unsent_lease_cancel(monkeypatch):
    async def do_nothing(self): ...

    monkeypatch.setattr(LeaseSeeker, "withdraw", do_nothing)


def resource_returned_twice(monkeypatch):
    """Once when a worker dies, and again when its lease ends."""
    worker_gone = LeaseTable.worker_gone

    def release_at_once(self, worker):
        if (lease := self.by_worker.get(worker)) and lease.allocation:
            self.ledger.release(lease.allocation)
        worker_gone(self, worker)

    monkeypatch.setattr(LeaseTable, "worker_gone", release_at_once)


def object_freed_while_borrowed(monkeypatch):
    update = ReferenceCounter.on_update
    monkeypatch.setattr(
        ReferenceCounter, "on_update", lambda self, request: update(self, request.replace(added=()))
    )


def generator_ignores_back_pressure(monkeypatch):
    monkeypatch.setattr(Streamer, "is_ahead", False)


def generator_stays_paused_when_its_reader_leaves(monkeypatch):
    monkeypatch.setattr(Stream, "close_when_paused", lambda self: None)


def retried_generator_repeats_items(monkeypatch):
    accept = Stream.accept
    monkeypatch.setattr(Stream, "accept", lambda self, index, payload: accept(self, self.received, payload))


def spilled_block_is_handed_out_twice(monkeypatch):
    allocate = Allocator.allocate

    def always_the_first(self, size, *, spill=False):
        start = allocate(self, size, spill=spill)
        return self.capacity + PAGE if spill and start else start

    monkeypatch.setattr(Allocator, "allocate", always_the_first)


def full_store_does_not_spill(monkeypatch):
    allocate = Allocator.allocate
    monkeypatch.setattr(
        Allocator, "allocate", lambda self, size, spill=False: None if spill else allocate(self, size)
    )


def name_leads_to_an_actor_with_no_handle(monkeypatch):
    async def it_stays(self, handle): ...

    monkeypatch.setattr(Actors, "_why_it_is_leaving", it_stays)


def groups_share_one_queue(monkeypatch):
    start = Groups.__init__

    def share(self, *args):
        start(self, *args)
        self.queues = dict.fromkeys(self.queues, self.queues[""])

    monkeypatch.setattr(Groups, "__init__", share)


def result_is_never_freed(monkeypatch):
    """What circles of refs hold is excused, and this must not be."""
    monkeypatch.setattr(StoreClient, "free", lambda self, node, keys: None)


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("plant", "broken"),
    [
        (no_retry_of_kill_local_actor, {rules.KILLS, rules.LEAKS}),
        (no_escalation, {rules.KILLS}),
        (force_exit_waits_for_tasks, {rules.LEAKS}),
        (forgotten_lease_cancel, {rules.LEAKS}),
        (unsent_lease_cancel, {rules.LEAKS}),
        (resource_returned_twice, {rules.RESOURCES}),
        (object_freed_while_borrowed, {rules.IN_USE}),
        (generator_ignores_back_pressure, {rules.PAUSES}),
        (generator_stays_paused_when_its_reader_leaves, {rules.PAUSES}),
        (retried_generator_repeats_items, {rules.ITEMS}),
        (spilled_block_is_handed_out_twice, {rules.STORE}),
        (full_store_does_not_spill, {rules.STORE}),
        (name_leads_to_an_actor_with_no_handle, {rules.NAMES}),
        (groups_share_one_queue, {rules.GROUPS}),
        (result_is_never_freed, {rules.LEAKS}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_the_simulator_finds(plant, broken):
    with pytest.MonkeyPatch.context() as monkeypatch:
        plant(monkeypatch)
        for seed in range(SEEDS_IN_CI):
            if (violation := simulate(seed).violation) and violation.rule in broken:
                break
        else:
            pytest.fail(f"no seed broke {broken}")
    print(f"seed {seed}: {violation}")
    assert simulate(seed).violation is None
