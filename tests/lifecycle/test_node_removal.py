import pytest

import tinyray
from tests.support import (
    LARGE,
    Puppet,
    error_of,
    fetch,
    freeze,
    hold_gil,
    is_reaped,
    pinned_to,
    run,
)
from tinyray.cluster_utils import Cluster
from tinyray.exceptions import ObjectLostError, WorkerCrashedError


@pytest.mark.parametrize("graceful", [True, False])
def test_remove_node_returns_with_its_workers_gone(board, graceful):
    with Cluster() as cluster:
        cluster.add_node(num_cpus=0, kill_timeout=0.3)
        node = cluster.add_node(num_cpus=3)
        with tinyray.init(address=cluster.address):
            stubborn = Puppet.options(num_cpus=1).remote(on_exit=hold_gil)
            stopped = Puppet.options(num_cpus=1).remote()
            task = run.options(max_retries=0).remote(board.hang, "task")
            pids = [board.wait("task"), *fetch([stubborn.pid.remote(), stopped.pid.remote()])]
            freeze(pids[-1])
            cluster.remove_node(node, allow_graceful=graceful)
            assert all(map(is_reaped, pids))
            assert error_of(stubborn.pid.remote()).death.cause == "node_died"
            assert isinstance(error_of(task), WorkerCrashedError)
            tinyray.kill(stopped, wait=True)


def test_work_that_may_run_again_moves_to_another_node(cluster, board):
    def report():
        board.pause("running")
        return tinyray.get_runtime_context().get_node_id()

    node = cluster.add_node(num_cpus=2, resources={"rare": 2})
    actor = Puppet.options(resources={"rare": 1}, max_restarts=1, max_task_retries=1).remote()
    refs = [run.options(resources={"rare": 1}).remote(report), actor.run.remote(report)]
    board.wait("running", 2)
    cluster.remove_node(node, allow_graceful=False)
    board.resume("running")
    spare = cluster.add_node(num_cpus=2, resources={"rare": 2})
    assert fetch(refs) == [spare.node_id] * 2


def test_an_object_whose_only_copy_was_on_the_node_fails_and_does_not_hang(cluster):
    node = cluster.add_node(num_cpus=1)
    ref = run.options(max_retries=0, **pinned_to(node.node_id)).remote(bytes, LARGE)
    tinyray.wait([ref], fetch_local=False)
    cluster.remove_node(node, allow_graceful=False)
    with pytest.raises(ObjectLostError):
        fetch(ref)
