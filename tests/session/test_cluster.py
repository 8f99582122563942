import os

import numpy as np
import pytest

import tinyray
from tests.support import (
    LARGE,
    Puppet,
    descendants,
    echo,
    fetch,
    is_pending,
    is_reaped,
    pinned_to,
    run,
    wait_until,
)
from tinyray.cluster_utils import Cluster


def test_nodes_and_resources_follow_add_node_and_remove_node(cluster):
    node = cluster.add_node(num_cpus=3, resources={"disk": 1})
    (entry,) = (entry for entry in tinyray.nodes() if entry["NodeID"] == node.node_id)
    assert entry["Alive"]
    assert {"CPU": 3, "disk": 1}.items() <= entry["Resources"].items()
    assert tinyray.cluster_resources()["CPU"] == 5
    cluster.remove_node(node)
    assert [entry["NodeID"] for entry in tinyray.nodes() if not entry["Alive"]] == [node.node_id]
    assert tinyray.cluster_resources()["CPU"] == 2
    assert "disk" not in tinyray.available_resources()


def test_work_spills_to_another_node(cluster, board):
    def report():
        board.pause("task")
        return tinyray.get_runtime_context().get_node_id()

    node = cluster.add_node(num_cpus=2)
    refs = [run.remote(report) for _ in range(4)]
    board.wait("task", 4)
    board.resume("task")
    assert fetch(refs).count(node.node_id) == 2


def test_pending_work_starts_when_a_node_brings_its_resource(cluster):
    def where():
        return tinyray.get_runtime_context().get_node_id()

    actor = Puppet.options(resources={"disk": 1}).remote()
    refs = [run.options(resources={"disk": 1}).remote(where), actor.run.remote(where)]
    assert is_pending(refs[0])
    node = cluster.add_node(num_cpus=2, resources={"disk": 2})
    assert fetch(refs) == [node.node_id] * 2


def test_large_objects_follow_the_work(cluster):
    left, right = (pinned_to(cluster.add_node(num_cpus=1).node_id) for _ in range(2))
    array = np.arange(4 * LARGE)
    doubled = run.options(**left).remote(lambda array: array * 2, tinyray.put(array))
    result = fetch(run.options(**right).remote(lambda array: array + 1, doubled))
    assert np.array_equal(result, array * 2 + 1)
    assert not result.flags.writeable


def test_copies_on_other_nodes_are_freed_with_their_object(cluster):
    small = cluster.add_node(num_cpus=1, object_store_memory=3 * LARGE)
    for _ in range(10):
        assert fetch(run.options(**pinned_to(small.node_id)).remote(len, tinyray.put(bytes(LARGE)))) == LARGE


def test_a_bad_node_is_refused_and_the_cluster_goes_on(cluster):
    with pytest.raises(ValueError, match="num_cpus"):
        cluster.add_node(num_cpus=-1)
    assert len(tinyray.nodes()) == 1
    assert fetch(echo.remote(1)) == 1


@pytest.mark.usefixtures("shutdown_after")
def test_a_cluster_can_start_its_head_and_connect_by_itself():
    before = descendants()
    cluster = Cluster(initialize_head=True, connect=True, head_node_args={"num_cpus": 3})
    try:
        assert tinyray.is_initialized()
        assert tinyray.cluster_resources()["CPU"] == 3
        assert fetch(echo.remote(1)) == 1
    finally:
        tinyray.shutdown()
        cluster.shutdown()
    assert descendants() <= before
    cluster.shutdown()


def test_a_cluster_outlives_a_job_and_each_job_gets_its_own_workers(cluster):
    first_job, first_pid = tinyray.get_runtime_context().get_job_id(), fetch(run.remote(os.getpid))
    tinyray.shutdown()
    wait_until(lambda: is_reaped(first_pid))
    tinyray.init(address=cluster.address)
    assert tinyray.get_runtime_context().get_job_id() != first_job
    assert fetch(echo.remote(1)) == 1


@pytest.mark.usefixtures("shutdown_after")
def test_joining_a_cluster_that_has_gone_raises():
    with Cluster(initialize_head=True, head_node_args={"num_cpus": 1}) as cluster:
        address = cluster.address
    with pytest.raises(ConnectionError) as caught:
        tinyray.init(address=address)
    assert address in str(caught.value)
    assert not tinyray.is_initialized()


def test_joining_with_resources_of_ones_own_is_refused(cluster):
    tinyray.shutdown()
    with pytest.raises(ValueError, match="num_cpus"):
        tinyray.init(address=cluster.address, num_cpus=8)
