"""The raylet's decisions, on workers that are only records."""

import itertools
from random import Random

import pytest

from tinyray._model.claims import Claims
from tinyray._model.members import NOBODY, ArenaRef, JobInfo, NodeInfo, NodeRef
from tinyray._model.resources import Demand, GroupSlot, to_amounts, to_shape
from tinyray._raylet.launching import Exit
from tinyray._raylet.lease import Lease, LeaseState
from tinyray._raylet.leases import LeaseTable
from tinyray._raylet.ledger import Ledger
from tinyray._raylet.workers import Worker, WorkerState
from tinyray._wire import messages as m

JOB = JobInfo("job", "job", NOBODY, "", "", (), None, False)


class Counter:
    """All that the table asks of a process."""

    def __init__(self):
        self.offset = 0
        self.claims = Claims(self.seek)

    def seek(self, distance, _):
        self.offset += distance
        return self.offset


class Node:
    def __init__(self, **resources):
        info = NodeInfo(NodeRef("node", ""), "", "", to_amounts(resources), ArenaRef(0, 0, "", 0), True)
        self.table = LeaseTable(info, self.start_worker)
        self.starting = []
        self.numbers = itertools.count()
        self.now = 0.0

    def start_worker(self, job, demand, kind):
        self.starting.append(Worker(f"worker{next(self.numbers)}", job, Counter(), kind))
        return self.starting[-1]

    def schedule(self):
        self.table.schedule(self.now)
        while self.starting:
            worker = self.starting.pop(0)
            worker.peer = NOBODY
            self.table.worker_ready(worker, self.now)
            self.table.schedule(self.now)

    def ask(self, holder="driver", depth=0, group=None, **needs):
        """With no `holder`, it is for an actor."""
        name = f"lease{next(self.numbers)}"
        demand, peer = Demand(to_shape(needs), group=group), holder and NOBODY.replace(id=holder)
        actor = None if holder else (name, 0)
        request = m.RequestWorkerLease(name, JOB.id, demand, holder=peer, depth=depth, actor=actor)
        self.table.add(lease := Lease(request, JOB, lambda _: None))
        self.schedule()
        return lease

    def give_back(self, lease):
        self.table.revoke(lease)
        self.schedule()


def start_task(lease):
    assert lease.worker.process.claims.start(lease.answer.terms.generation)


def finish_task(lease):
    lease.worker.process.claims.finish(lease.answer.terms.generation)


def granted(leases):
    return [index for index, lease in enumerate(leases) if lease.state is LeaseState.GRANTED]


def test_children_go_first_and_then_the_oldest_whatever_its_shape():
    node = Node(CPU=1, memory=100)
    running = node.ask(CPU=1)
    waiting = [node.ask(CPU=1, memory=50), node.ask(CPU=0.6), node.ask(CPU=1, depth=1), node.ask(CPU=1)]
    order = []
    for _ in waiting:
        node.give_back(running)
        [index] = granted(waiting)
        order.append(index)
        running = waiting[index]
    assert order == [2, 0, 1, 3]


def test_a_blocked_task_lends_its_cpu_and_nothing_else():
    node = Node(CPU=1, disk=1)
    parent = node.ask(CPU=1, disk=1)
    start_task(parent)
    children = [node.ask("parent", CPU=1, disk=1), node.ask("parent", CPU=1)]
    assert granted(children) == []
    node.table.worker_blocked(parent.worker, True)
    node.schedule()
    assert granted(children) == [1]


def test_another_holder_gets_a_lease_that_has_fallen_idle_and_its_worker():
    node = Node(CPU=1)
    first = node.ask(CPU=1)
    worker = first.worker
    start_task(first)
    second = node.ask("other", CPU=1)
    assert granted([first, second]) == [0]
    finish_task(first)
    node.schedule()
    assert (first.state, second.worker) == (LeaseState.ENDED, worker)


def test_an_actor_never_gets_a_worker_that_has_run_a_task():
    node = Node(CPU=1)
    task = node.ask(CPU=1)
    worker = task.worker
    node.give_back(task)
    assert node.ask(None, CPU=1).worker not in (None, worker)
    assert worker.state is WorkerState.IDLE


def test_a_cancel_that_overtakes_its_request_is_remembered():
    table = Node(CPU=1).table
    assert not table.cancel("late")
    assert isinstance(table.ended["late"][0], m.LeaseDenied)


def test_a_bundle_returns_to_its_node_only_when_its_worker_is_gone():
    node = Node(CPU=2)
    table = node.table
    bundle = table.ledger.reserve_bundle("group", 0, to_shape({"CPU": 2}))
    table.bundles["group"] = {0: bundle}
    inside, outside = node.ask(None, group=GroupSlot("group", -1, False), CPU=1), node.ask(CPU=1)
    bundle.close()
    node.schedule()
    assert granted([inside, outside]) == [0]
    inside.worker.reaped(Exit(0, None, False), node.now)
    table.worker_gone(inside.worker)
    node.schedule()
    assert granted([inside, outside]) == [1]


@pytest.mark.parametrize("seed", range(10))
def test_nothing_waits_that_would_fit(seed):
    random, node, leases = Random(seed), Node(CPU=4, GPU=2, disk=100), []
    for _ in range(150):
        if random.random() < 0.4 and (running := granted(leases)):
            node.give_back(leases[random.choice(running)])
        else:
            cpus, gpus = random.choice([0, 0.5, 1, 3, 5]), random.choice([0, 0, 0.4, 0.7, 1])
            leases.append(node.ask(CPU=cpus, GPU=gpus, disk=random.randrange(70)))
        for lease in node.table.waiting.values():
            assert node.table.ledger.is_short_of(lease.request.demand.shape)
        assert min(node.table.ledger.available.values()) >= 0


@pytest.mark.parametrize(
    "needs",
    [lambda n: {"CPU": 1, "memory": 1 + n}, lambda n: {"memory": 6000 + n}, lambda n: {"CPU": 1 + n / 1000}],
)
def test_ten_times_the_shapes_take_ten_times_the_tries(monkeypatch, needs):
    is_short_of, tries = Ledger.is_short_of, []
    monkeypatch.setattr(Ledger, "is_short_of", lambda *args: tries.append(1) or is_short_of(*args))

    def cost(count):
        tries.clear()
        node = Node(CPU=1.5, memory=10_000)
        for lease in [node.ask(**needs(n)) for n in range(count)]:
            node.give_back(lease)
        return len(tries)

    assert cost(200) < 12 * cost(20)
