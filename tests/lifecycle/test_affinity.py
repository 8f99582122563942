import pytest

import tinyray
from tests.support import Puppet, echo, error_of, fetch, is_pending, pinned_to, run, wait_until
from tinyray.exceptions import ActorUnschedulableError, TaskUnschedulableError
from tinyray.util.state import resource_demand


@pytest.fixture
def where():
    return lambda: tinyray.get_runtime_context().get_node_id()


@pytest.fixture(params=["unknown", "dead"])
def missing_node_id(request, cluster):
    node = cluster.add_node(num_cpus=1)
    if request.param == "unknown":
        return "f" * len(node.node_id)
    cluster.remove_node(node)
    return node.node_id


def test_work_runs_on_the_node_that_it_names(cluster, where):
    for node in [cluster.add_node(num_cpus=1) for _ in range(2)]:
        for soft in (False, True):
            pin = pinned_to(node.node_id, soft)
            refs = [run.options(**pin).remote(where), Puppet.options(**pin).remote().run.remote(where)]
            assert fetch(refs) == [node.node_id] * 2


def test_hard_affinity_to_a_missing_node_fails(missing_node_id):
    pin = pinned_to(missing_node_id)
    error = error_of(echo.options(**pin).remote())
    assert isinstance(error, TaskUnschedulableError)
    assert missing_node_id in str(error)
    actor = Puppet.options(max_restarts=-1, **pin).remote()
    assert isinstance(error_of(actor.pid.remote()), ActorUnschedulableError)
    tinyray.kill(actor, wait=True)
    wait_until(lambda: resource_demand() == [])


def test_soft_affinity_to_a_missing_node_goes_elsewhere(missing_node_id, where):
    pin = pinned_to(missing_node_id, soft=True)
    refs = [run.options(**pin).remote(where), Puppet.options(**pin).remote().run.remote(where)]
    assert set(fetch(refs)) <= {node["NodeID"] for node in tinyray.nodes() if node["Alive"]}


@pytest.mark.parametrize("soft", [False, True])
def test_pending_work_is_settled_when_its_node_dies(cluster, soft):
    node = cluster.add_node(num_cpus=1)
    hog = Puppet.options(num_cpus=1, **pinned_to(node.node_id)).remote()
    fetch(hog.pid.remote())
    pin = pinned_to(node.node_id, soft)
    actor = Puppet.options(num_cpus=1, **pin).remote()
    task, call = echo.options(**pin).remote(1), actor.keep.remote("item")
    assert soft or is_pending(task)
    cluster.remove_node(node, allow_graceful=False)
    if soft:
        assert fetch([task, call]) == [1, 1]
    else:
        assert isinstance(error_of(task), TaskUnschedulableError)
        assert isinstance(error_of(call), ActorUnschedulableError)
    tinyray.kill(actor, wait=True)


def test_a_pinned_actor_cannot_restart_once_its_node_is_dead(cluster):
    node = cluster.add_node(num_cpus=1)
    actor = Puppet.options(max_restarts=-1, max_task_retries=-1, **pinned_to(node.node_id)).remote()
    fetch(actor.pid.remote())
    cluster.remove_node(node)
    assert isinstance(error_of(actor.pid.remote()), ActorUnschedulableError)


def test_hard_affinity_to_a_node_that_is_too_small_fails(cluster):
    pin = pinned_to(cluster.add_node(num_cpus=1).node_id)
    assert isinstance(error_of(echo.options(num_cpus=2, **pin).remote()), TaskUnschedulableError)
