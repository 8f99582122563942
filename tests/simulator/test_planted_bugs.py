"""Each test breaks the production code from outside, and the ordinary seeds must notice."""

import pytest
import trio

from tinyray._core_worker.reference_counter import ReferenceCounter
from tinyray._raylet.leases import LeaseTable
from tinyray._raylet.pool import WorkerPool
from tinyray._simulator import checkers
from tinyray._simulator.simulation import simulate
from tinyray._wire import messages as m
from tinyray._wire.leasing import LeaseSeeker
from tinyray._wire.rpc import Caller

pytestmark = pytest.mark.long

SEEDS_IN_CI = 500


def no_retry_of_kill_local_actor(monkeypatch):
    send = Caller._send

    def send_once(self, call):
        if call.setback and call.frame[2] == "KillLocalActor":
            call.setback = None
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


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("plant", "rules"),
    [
        (no_retry_of_kill_local_actor, {checkers.KILLS, checkers.LEAKS}),
        (no_escalation, {checkers.KILLS}),
        (force_exit_waits_for_tasks, {checkers.LEAKS}),
        (forgotten_lease_cancel, {checkers.LEAKS}),
        (unsent_lease_cancel, {checkers.LEAKS}),
        (resource_returned_twice, {checkers.RESOURCES}),
        (object_freed_while_borrowed, {checkers.IN_USE}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_the_simulator_finds(plant, rules):
    with pytest.MonkeyPatch.context() as monkeypatch:
        plant(monkeypatch)
        for seed in range(SEEDS_IN_CI):
            if (violation := simulate(seed).violation) and violation.rule in rules:
                break
        else:
            pytest.fail(f"no seed broke {rules}")
    print(f"seed {seed}: {violation}")
    assert simulate(seed).violation is None
