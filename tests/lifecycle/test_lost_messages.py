"""Kills, exits and cancels still take effect when the messages that carry them go astray."""

import os
import signal

import pytest

import tinyray
from tests.support import (
    NEVER,
    Puppet,
    echo,
    error_of,
    fetch,
    free,
    is_reaped,
    is_running,
    pinned_to,
    run,
    wait_until,
)
from tinyray.exceptions import ActorDiedError, ActorUnschedulableError, TaskUnschedulableError
from tinyray.util.state import resource_demand


@pytest.mark.parametrize("leg", ["request", "reply"])
def test_a_kill_is_repeated_until_the_raylet_answers(cluster, leg):
    actor = Puppet.options(num_cpus=1).remote()
    pid = fetch(actor.pid.remote())
    rule = cluster.faults.drop("KillLocalActor", leg, times=3)
    tinyray.kill(actor, wait=True)
    assert rule.hits == 3
    assert is_reaped(pid)
    assert free("CPU") == 2
    death = error_of(actor.pid.remote()).death
    assert (death.cause, death.signal, death.confirmed) == ("killed", signal.SIGKILL, True)


def test_a_repeated_kill_spares_the_next_incarnation(cluster):
    actor = Puppet.options(max_restarts=1, max_task_retries=-1).remote()
    first = fetch(actor.pid.remote())
    rules = [cluster.faults.duplicate(name) for name in ("DestroyActor", "KillLocalActor")]
    tinyray.kill(actor, no_restart=False, wait=True)
    second = fetch(actor.pid.remote())
    cluster.faults.heal()  # which delivers any copy that is still on its way
    assert all(rule.hits for rule in rules)
    assert fetch(actor.pid.remote()) == second != first


def test_a_graceful_kill_escalates_if_the_worker_never_hears_of_it(cluster):
    actor = Puppet.remote()
    pid = fetch(actor.pid.remote())
    cluster.faults.drop("KillActor")
    tinyray.kill(actor, force=False, timeout=0.2, wait=True)
    assert is_reaped(pid)
    assert error_of(actor.pid.remote()).death.step == "sigkill"


def test_resources_return_once_and_only_when_the_process_is_gone(cluster):
    actor = Puppet.options(num_cpus=1).remote()
    pid = fetch(actor.pid.remote())
    with cluster.faults.hold("KillLocalActor") as rule:
        tinyray.kill(actor)
        rule.wait()
        assert is_running(pid)
        assert free("CPU") == 1
    wait_until(lambda: free("CPU") == 2)
    assert is_reaped(pid)


def test_a_job_ends_without_waiting_for_ninety_tasks_though_the_order_is_lost(cluster, board):
    def submit():
        refs = [run.remote(board.hang, "running") for _ in range(90)]
        board.post("owner")
        tinyray.get(refs, timeout=NEVER)

    run.remote(submit)
    board.wait("running", 2)
    rules = [cluster.faults.drop(name, times=2) for name in ("FinishJob", "StopJob")]
    tinyray.shutdown()
    assert [rule.hits for rule in rules] == [2, 2]
    assert all(is_reaped(pid) for pid in board.read("owner") + board.read("running"))
    cluster.connect()
    assert (free("CPU"), resource_demand()) == (2, [])


@pytest.mark.parametrize("lost_cancels", [0, 2])
def test_a_lease_cancel_may_overtake_its_request(cluster, board, lost_cancels):
    cluster.add_node(resources={"rare": 1})
    with cluster.faults.hold("RequestWorkerLease", times=1) as request:
        actor = Puppet.options(resources={"rare": 1}).remote(lambda: board.post("started"))
        request.wait()
        if lost_cancels:
            cluster.faults.drop("CancelWorkerLease", times=lost_cancels)
        tinyray.kill(actor, wait=True)
        refusal = cluster.faults.delay("RequestWorkerLease", "reply", seconds=0)
    refusal.wait()
    assert resource_demand() == []
    assert free("rare") == 1
    assert fetch(echo.options(resources={"rare": 1}).remote(1)) == 1
    assert isinstance(error_of(actor.pid.remote()), ActorDiedError)
    assert not board.count("started")


def test_a_lease_that_is_granted_after_its_cancel_was_sent_is_returned(cluster, board):
    with cluster.faults.hold("RequestWorkerLease", "reply") as grant:
        actor = Puppet.options(num_cpus=2).remote(lambda: board.post("started"))
        grant.wait()
        assert free("CPU") == 0
        tinyray.kill(actor, wait=True)
        assert free("CPU") == 2
    assert fetch(run.options(num_cpus=2).remote(os.getpid))
    assert not board.count("started")


def test_work_pinned_to_a_node_fails_if_the_node_goes_while_its_request_is_under_way(cluster):
    node = cluster.add_node()
    with cluster.faults.hold("RequestWorkerLease") as requests:
        actor = Puppet.options(**pinned_to(node.node_id)).remote()
        task = echo.options(**pinned_to(node.node_id)).remote()
        requests.wait(2)
        cluster.remove_node(node)
        assert isinstance(error_of(actor.pid.remote()), ActorUnschedulableError)
        assert isinstance(error_of(task), TaskUnschedulableError)
    tinyray.kill(actor, wait=True)
    assert resource_demand() == []
