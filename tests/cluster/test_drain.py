"""`tinyray drain`. Most of these run on a `Cluster`, whose raylets are the same."""

import concurrent.futures

import numpy as np

import tinyray
from tests.cluster.hosts import command
from tests.support import LARGE, NEVER, Puppet, error_of, fetch, is_running, pinned_to, run, wait_until
from tinyray._cli.connection import ask
from tinyray._wire import messages as m


def node_id():
    return tinyray.get_runtime_context().get_node_id()


def stored_on(node, size=LARGE):
    """With no retries, so that lineage cannot stand in for a move."""
    ref = run.options(max_retries=0, **pinned_to(node)).remote(np.arange, size, dtype="u1")
    assert tinyray.wait([ref], timeout=NEVER, fetch_local=False)[0]
    return ref


def drain(cluster, node, *arguments, status=0):
    return command("drain", node.node_id, "--address", cluster.address, *arguments, status=status)


def test_a_drained_node_finishes_its_work_hands_on_its_objects_and_exits(host, board):
    head = host.start_head()
    node = host.start("--address", head.address)
    tinyray.init(address=head.address)
    early = stored_on(node.id)
    actor = Puppet.options(max_restarts=1, **pinned_to(node.id, soft=True)).remote(
        on_exit=lambda: board.post("hook")
    )
    pid = fetch(actor.pid.remote())
    late = run.options(max_retries=0, **pinned_to(node.id)).remote(
        lambda: board.pause("task") or bytes(LARGE)
    )
    board.wait("task")

    with host.popen("-m", "tinyray", "drain", node.id[:8]) as draining:
        wait_until(lambda: "draining" in command("status"))
        assert set(fetch([run.options(num_cpus=0).remote(node_id) for _ in range(4)])) == {head.id}
        assert fetch(actor.pid.remote()) == pid
        board.resume("task")
        assert "Objects moved: 2. Actors ended: 1." in draining.stdout.read()
    assert draining.returncode == 0

    wait_until(lambda: not is_running(node.pid))
    assert "Error" not in node.log.read_text()
    assert board.read("hook") == [pid]
    assert fetch(actor.run.options(max_task_retries=1).remote(node_id)) == head.id
    assert np.array_equal(fetch(early), np.arange(LARGE, dtype="u1"))
    assert fetch(late) == bytes(LARGE)


def test_an_object_survives_many_drains_at_once_and_is_still_freed(cluster):
    nodes = [cluster.add_node() for _ in range(3)]
    refs = [stored_on(node.node_id) for node in nodes]
    with concurrent.futures.ThreadPoolExecutor() as threads:
        raylets = [info.ref.address for info in ask(cluster.address, m.GetCluster()).nodes[1:]]
        reports = list(threads.map(lambda address: ask(address, m.DrainNode(60)), raylets))
    assert [report.lost_objects for report in reports] == [0, 0, 0]
    wait_until(lambda: sum(node["Alive"] for node in tinyray.nodes()) == 1)
    assert fetch([run.remote(len, ref) for ref in refs]) == [LARGE] * 3
    keys = [ref._payload.key for ref in refs]
    head = ask(cluster.address, m.GetCluster()).nodes[0].ref.address
    assert all(ask(head, m.HoldsObject(key)) for key in keys)
    del refs
    wait_until(lambda: not any(ask(head, m.HoldsObject(key)) for key in keys))


def test_the_deadline_ends_a_task_that_hangs(cluster, board):
    node = cluster.add_node()
    ref = run.options(max_retries=0, **pinned_to(node.node_id)).remote(board.hang, "task")
    pid = board.wait("task")
    assert "still in use: 1" in drain(cluster, node, "--deadline", 1, status=1)
    assert not is_running(pid)
    assert isinstance(error_of(ref), tinyray.exceptions.NodeDiedError)


def test_the_head_and_unknown_nodes_are_refused(cluster):
    assert "head" in drain(cluster, cluster.head_node, status=1)
    assert "no live node" in command("drain", "nothing", "--address", cluster.address, status=1)
