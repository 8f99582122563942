import os
import signal
import time

import pytest

import tinyray
from tests.support import (
    LARGE,
    Puppet,
    echo,
    error_of,
    fetch,
    is_pending,
    is_reaped,
    is_running,
    pinned_to,
    run,
    state_of,
    wait_until,
)
from tinyray.cluster_utils import Cluster
from tinyray.exceptions import ActorDiedError


@pytest.fixture
def faults(cluster):
    return cluster.faults


@pytest.mark.parametrize("leg", ["request", "reply"])
def test_a_dropped_message_is_repeated_until_it_gets_through(faults, leg):
    rule = faults.drop("RequestWorkerLease", leg, times=2)
    assert fetch(echo.remote(1)) == 1
    assert rule.hits == 2


def test_a_rule_with_no_limit_acts_until_its_block_ends(faults):
    with faults.drop("RequestWorkerLease") as rule:
        ref = echo.remote(1)
        rule.wait(2)
        assert not tinyray.wait([ref], timeout=0)[0]
    assert fetch(ref) == 1


@pytest.mark.parametrize("leg", ["request", "reply"])
def test_the_repeats_of_a_delayed_message_do_not_overtake_it(faults, leg):
    rule = faults.delay("ListNodes", leg, seconds=0.3, times=1)
    started = time.monotonic()
    tinyray.nodes()
    assert time.monotonic() - started >= 0.3
    assert rule.hits == 1


def test_a_duplicate_is_delivered(faults):
    requests, replies = faults.duplicate("GetLoad"), faults.delay("GetLoad", "reply", seconds=0)
    tinyray.available_resources()
    replies.wait(2)
    assert (requests.hits, replies.hits) == (1, 2)


def test_other_messages_pass_a_held_one(faults):
    with faults.hold("RequestWorkerLease", times=1) as rule:
        held = echo.remote("held")
        rule.wait()
        assert fetch(echo.options(num_cpus=0.5).remote("other")) == "other"
        assert is_pending(held)
        assert rule.hits == 1
    assert fetch(held) == "held"


def test_a_rule_acts_on_what_one_worker_sends_to_another(faults):
    owner = Puppet.remote()
    refs = fetch(owner.run.remote(lambda: [tinyray.put("value")]))
    with faults.hold("AwaitObjects") as rule:
        ref = run.remote(lambda refs: tinyray.get(refs[0]), refs)
        rule.wait()
        assert is_pending(ref)
    assert fetch(ref) == "value"


def test_a_rule_acts_on_a_driver_in_another_process(cluster, driver):
    address = cluster.address
    rule = cluster.faults.drop("GetCluster", times=1)
    assert driver(lambda: bool(tinyray.init(address))).result()
    assert rule.hits == 1


def test_a_wait_that_is_never_met_times_out(faults):
    with pytest.raises(TimeoutError, match="hold KillActor request had 0 of 1"):
        faults.hold("KillActor").wait(timeout=0.01)


def test_a_partition_stops_calls_between_nodes_and_loses_none(cluster):
    node = cluster.add_node()
    near = Puppet.options(**pinned_to(cluster.head_node.node_id)).remote()
    far, neighbour = (Puppet.options(**pinned_to(node.node_id)).remote() for _ in range(2))
    fetch([actor.pid.remote() for actor in (near, far, neighbour)])
    with cluster.faults.partition(node):
        refs = [far.keep.remote(number) for number in range(3)]
        assert fetch(near.keep.remote("here")) == 1
        assert is_pending(refs[0])
    assert fetch(refs) == [1, 2, 3]


def test_work_goes_on_inside_a_partition(cluster, board):
    node = cluster.add_node()
    one, other = (Puppet.options(**pinned_to(node.node_id)).remote() for _ in range(2))

    def call_neighbour():
        fetch(other.pid.remote())
        board.pause("ready")
        board.post("answer", fetch(other.keep.remote(bytes(LARGE))))

    ref = one.run.remote(call_neighbour)
    board.wait("ready")
    cluster.faults.partition(node)
    board.resume("ready")
    assert board.wait("answer") == 1
    assert is_pending(ref)
    cluster.faults.heal()
    fetch(ref)


@pytest.mark.parametrize("by", ["handle", "pid"])
def test_a_crashed_worker_is_gone_on_return(faults, by):
    actor = Puppet.remote()
    pid = fetch(actor.pid.remote())
    faults.crash(actor if by == "handle" else pid)
    assert is_reaped(pid)
    error = error_of(actor.pid.remote())
    assert isinstance(error, ActorDiedError)
    assert (error.death.cause, error.death.signal) == ("crashed", signal.SIGKILL)


@pytest.mark.parametrize("whole_node", [False, True])
def test_what_is_frozen_goes_on_when_it_is_released(cluster, whole_node):
    node = cluster.add_node()
    actor = Puppet.options(**pinned_to(node.node_id)).remote()
    pid = fetch(actor.pid.remote())
    with cluster.faults.freeze(node if whole_node else actor):
        wait_until(lambda: state_of(pid) == "T")
        call, task = actor.pid.remote(), echo.options(**pinned_to(node.node_id)).remote(1)
        assert is_pending(call)
        assert is_pending(task) if whole_node else fetch(task) == 1
    assert fetch([call, task]) == [pid, 1]


@pytest.mark.tinyray(node_timeout=300)
def test_faults_that_a_test_leaves_in_force_do_not_hold_up_its_teardown(cluster):
    crashed, cut_off = cluster.add_node(), cluster.add_node()
    actors = [Puppet.options(**pinned_to(node.node_id)).remote() for node in (crashed, cut_off)]
    pids = fetch([actor.pid.remote() for actor in actors])
    cluster.faults.crash(crashed)
    assert not is_running(pids[0])
    cluster.faults.partition(cut_off)
    rule = cluster.faults.drop("FinishJob")
    cluster.shutdown()
    assert is_reaped(pids[1])
    rule.release()


def test_chaos_prints_its_seed_and_work_still_finishes(faults, capsys):
    rule = faults.chaos(7, rate=0.5)
    assert "seed=7" in capsys.readouterr().out
    actor = Puppet.remote()
    assert fetch([actor.keep.remote(echo.remote(number)) for number in range(5)]) == [1, 2, 3, 4, 5]
    assert rule.hits


def test_messages_keep_the_names_under_which_they_were_released(faults):
    assert "drop ArchiveTasks" in repr(faults.drop("Bequeath", times=1))
    assert "drop UnpinReplies" in repr(faults.drop("WriteOffLoans", times=1))


def test_bad_input_is_named(cluster, faults):
    with pytest.raises(ValueError, match=r"Did you mean 'KillLocalActor'.*CancelWorkerLease"):
        faults.drop("KillLocalAtcor")
    with pytest.raises(ValueError, match="not a control message"):
        faults.drop("LeaseGrant")
    with pytest.raises(ValueError, match="leg must be"):
        faults.hold("KillLocalActor", "response")
    with pytest.raises(ValueError, match="times"):
        faults.duplicate("KillLocalActor", times=0)
    with pytest.raises(ValueError, match="seconds"):
        faults.delay("KillLocalActor", seconds=-1)
    with pytest.raises(ValueError, match="rate"):
        faults.chaos(rate=2)
    with pytest.raises(ValueError, match="no worker of this cluster"):
        faults.crash(os.getpid())
    with pytest.raises(TypeError, match="expected a node"):
        faults.partition(cluster.head_node.node_id)
    with pytest.raises(RuntimeError, match="add_node"):
        Cluster().faults.heal()
