import os
import sys

import pytest

import tinyray
from tests.support import NEVER, error_of, fetch, is_pending, run
from tinyray.exceptions import ActorDiedError, TaskCancelledError, WorkerCrashedError


class PlainLedger:
    def __init__(self, board=None):
        self.total = 0
        if board:
            board.post("constructed")

    def read(self):
        return self.total

    def write(self, total):
        self.total = total

    def charge(self, board):
        board.post("charged")


Ledger = tinyray.remote(type("Ledger", (PlainLedger,), {}))


@tinyray.remote
class AsyncLedger(PlainLedger):
    async def idle(self): ...


@tinyray.remote
def deposit(ledger, amount):
    fetch(ledger.write.remote(fetch(ledger.read.remote()) + amount))


@tinyray.remote
def charge(board):
    board.post("charged")
    return "done"


@pytest.fixture
def faults(cluster):
    return cluster.faults


def test_holding_a_write_shows_a_lost_update(faults):
    ledger = Ledger.remote()
    with faults.hold("Ledger.write", times=1) as held:
        first = deposit.remote(ledger, 1)
        held.wait()
        fetch(deposit.remote(ledger, 10))
        assert fetch(ledger.read.remote()) == 10
    fetch(first)
    assert (fetch(ledger.read.remote()), held.hits) == (1, 1)


def test_a_sync_actor_keeps_the_order_of_a_held_caller(faults):
    ledger = Ledger.remote()
    fetch(ledger.read.remote())
    for start in (0, 100):
        with faults.hold("Ledger.write") as held:
            reads = [(ledger.write.remote(start + n), ledger.read.remote())[1] for n in range(1, 50)]
            held.wait()
            assert is_pending(reads[0]) and held.hits == 1
        assert fetch(reads) == list(range(start + 1, start + 50))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (Ledger, {"max_concurrency": 2}),
        (AsyncLedger, {}),
        (AsyncLedger, {"async_backend": "trio"}),
        (tinyray.remote(concurrency_groups={"other": 1})(AsyncLedger._class.cls), {}),
    ],
)
def test_a_concurrent_actors_other_calls_overtake(faults, kind, options):
    ledger = kind.options(**options).remote()
    with faults.hold(f"{kind.__name__}.write") as held:
        writes = [ledger.write.remote(5) for _ in range(3)]
        held.wait(3)
        assert fetch(ledger.read.remote()) == 0
    fetch(writes)
    assert fetch(ledger.read.remote()) == 5


def test_a_held_reply_comes_after_the_effect(faults, board):
    ledger = Ledger.remote()
    with faults.hold("Ledger.write", "reply") as write, faults.hold(charge, "reply") as task:
        refs = [ledger.write.remote(3), charge.remote(board)]
        write.wait(), task.wait()
        assert (fetch(ledger.read.remote()), board.count("charged")) == (3, 1)
        assert all(map(is_pending, refs))
    assert fetch(refs) == [None, "done"]


def test_a_rule_on_one_actors_method_leaves_the_others(faults):
    one, other = Ledger.remote(), Ledger.remote()
    with faults.hold(one.write) as held:
        ref = one.write.options(name="renamed").remote(1)
        fetch(other.write.remote(1))
        held.wait()
    assert (fetch(ref), held.hits) == (None, 1)


def test_a_held_call_can_be_cancelled_and_its_actor_killed(faults, board):
    ledger = Ledger.remote()
    with faults.hold("charge") as task, faults.hold("Ledger.charge") as method:
        refs = [charge.remote(board), ledger.charge.remote(board)]
        task.wait(), method.wait()
        tinyray.cancel(refs[0]), tinyray.cancel(refs[1])
        assert all(isinstance(error_of(ref), TaskCancelledError) for ref in refs)
    assert (fetch(ledger.read.remote()), board.count("charged")) == (0, 0)
    held = faults.hold("Ledger.read")
    ref = ledger.read.remote()
    held.wait()
    tinyray.kill(ledger)
    assert isinstance(error_of(ref), ActorDiedError)


def test_a_delay_ends_by_itself_and_each_rule_has_its_turn(faults, board):
    ledger = Ledger.options(max_restarts=1, max_task_retries=1).remote()
    rules = [faults.delay("Ledger.charge", seconds=0.05), faults.crash_before("Ledger.charge")]
    fetch(ledger.charge.remote(board))
    assert ([rule.hits for rule in rules], board.count("charged")) == ([2, 1], 1)
    late = faults.delay("charge", seconds=NEVER)
    ref = charge.remote(board)
    late.wait()
    faults.heal()
    assert fetch(ref) == "done"


@pytest.mark.parametrize(("when", "runs"), [("crash_before", 1), ("crash_after", 2)])
def test_a_crash_falls_on_its_side_of_the_call(faults, board, when, runs):
    crash = getattr(faults, when)
    rules = [crash("charge"), crash("Ledger.charge"), crash("Ledger.__init__")]
    assert (fetch(charge.remote(board)), board.count("charged")) == ("done", runs)
    ledger = Ledger.options(max_restarts=2, max_task_retries=2).remote(board)
    fetch(ledger.read.remote())
    assert board.count("constructed") == runs
    fetch(ledger.charge.remote(board))
    assert (board.count("charged"), [rule.hits for rule in rules]) == (2 * runs, [1, 1, 1])


def test_crashes_use_up_the_retries(faults, board):
    rule = faults.crash_after(charge, times=None)
    assert isinstance(error_of(charge.options(max_retries=2).remote(board)), WorkerCrashedError)
    assert board.count("charged") == rule.hits == 3


def test_names_are_checked(faults):
    with pytest.raises(ValueError, match=r"Did you mean 'Ledger\.write'"):
        faults.hold("Ledger.wirte")
    with pytest.raises(ValueError, match="name one of its methods"):
        faults.crash_before("Ledger")
    with pytest.raises(ValueError, match="Did you mean 'KillLocalActor'"):
        faults.hold("KillLocalAtcor")
    with pytest.raises(ValueError, match="never lost or repeated"):
        faults.drop("Ledger.write")
    with pytest.raises(TypeError, match="a remote function"):
        faults.crash_after(os.getpid)
    with pytest.warns(UserWarning, match="Did you mean 'deposit'") as warned:
        faults.hold("depsit")
        faults.crash_before("depsit")
    assert [warning.filename for warning in warned] == [__file__] * 2


def test_a_plain_clusters_workers_know_nothing_of_rules(shutdown_after):
    tinyray.init(num_cpus=1)
    assert not fetch(run.remote(lambda: "tinyray._worker.call_faults" in sys.modules))
