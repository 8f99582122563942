"""Nodes that fall silent, and nodes that stop hearing from the head."""

import pytest

import tinyray
from tests.support import NEVER, Puppet, echo, error_of, fetch, is_running, pinned_to, wait_ended, wait_until
from tinyray.exceptions import ActorUnschedulableError, TaskUnschedulableError

pytestmark = pytest.mark.tinyray(node_timeout=1)


def is_alive(node):
    return {view["NodeID"]: view["Alive"] for view in tinyray.nodes()}[node.node_id]


def actor_on(node, **options):
    actor = Puppet.options(**pinned_to(node.node_id, soft=True), **options).remote()
    return actor, fetch(actor.pid.remote())


@pytest.mark.parametrize("fault", ["partition", "freeze"])
def test_a_kill_on_a_silent_node_returns_unconfirmed_and_the_node_later_ends_its_workers(cluster, fault):
    node = cluster.add_node()
    actor, pid = actor_on(node)
    with getattr(cluster.faults, fault)(node):
        tinyray.kill(actor, wait=True)
        assert not is_alive(node)
        assert not error_of(actor.pid.remote()).death.confirmed
        assert is_running(pid)
    wait_ended(pid)
    assert not is_alive(node)


def test_a_crashed_node_is_missed_and_its_work_fails_or_moves(cluster):
    node = cluster.add_node()
    movable, pid = actor_on(node, max_restarts=1, max_task_retries=1)
    cluster.faults.crash(node)
    pinned = Puppet.options(**pinned_to(node.node_id)).remote()
    task = echo.options(**pinned_to(node.node_id)).remote()
    assert fetch(movable.pid.remote()) != pid
    assert isinstance(error_of(pinned.pid.remote()), ActorUnschedulableError)
    assert isinstance(error_of(task), TaskUnschedulableError)
    assert not is_alive(node)


@pytest.mark.tinyray(node_timeout=NEVER, head_timeout=1.5)
def test_a_node_that_cannot_reach_the_head_ends_its_own_workers(cluster):
    node = cluster.add_node()
    (_cut_off, pid), (near, near_pid) = actor_on(node), actor_on(cluster.head_node)
    cluster.faults.partition(node)
    wait_ended(pid)
    assert fetch(near.pid.remote()) == near_pid


def test_an_old_incarnation_lives_beside_the_new_one_only_until_its_node_hears_of_its_death(cluster):
    node = cluster.add_node()
    actor, old = actor_on(node, max_restarts=1, max_task_retries=1)
    with cluster.faults.partition(node):
        new = fetch(actor.pid.remote())
        assert new != old
        assert is_running(old)
    wait_until(lambda: not is_running(old))
    assert fetch(actor.pid.remote()) == new
