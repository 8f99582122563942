"""Where work and bundles go in a cluster of several nodes, and what happens when one is lost."""

import pytest

import tinyray
from tests.support import Puppet, error_of, fetch, free, is_pending, run, wait_until, within
from tinyray import exceptions
from tinyray.util import get_placement_group, placement_group, placement_group_table, remove_placement_group
from tinyray.util.scheduling_strategies import (
    DoesNotExist,
    Exists,
    In,
    NodeAffinitySchedulingStrategy,
    NodeLabelSchedulingStrategy,
)


def here():
    return tinyray.get_runtime_context().get_node_id()


def hosts(group):
    fetch(group.ready())
    return list(placement_group_table(group)["bundles_to_node_id"].values())


def test_the_four_strategies(cluster):
    cluster.add_node(num_cpus=2)
    for strategy, count, nodes in (
        ("PACK", 2, 1),
        ("PACK", 3, 2),
        ("STRICT_PACK", 2, 1),
        ("STRICT_PACK", 3, None),
        ("SPREAD", 2, 2),
        ("SPREAD", 4, 2),
        ("STRICT_SPREAD", 2, 2),
        ("STRICT_SPREAD", 3, None),
    ):
        group = placement_group([{"CPU": 1}] * count, strategy)
        if nodes:
            places = hosts(group)
            assert len(set(places)) == nodes
            assert fetch([run.options(**within(group, i)).remote(here) for i in range(count)]) == places
        else:
            wait_until(
                lambda group=group: placement_group_table(group)["stats"]["scheduling_state"] == "INFEASIBLE"
            )
            assert free("CPU") == 4
        remove_placement_group(group)


def test_work_for_any_bundle_moves_to_the_one_that_comes_free(cluster, board):
    cluster.add_node()
    group = placement_group([{"CPU": 1}] * 2, "STRICT_SPREAD")
    for index, node in enumerate(hosts(group)):
        blockers = [run.options(**within(group, i)).remote(board.pause, f"{index}{i}") for i in range(2)]
        board.wait(f"{index}0"), board.wait(f"{index}1")
        waiting = run.options(**within(group)).remote(here)
        assert is_pending(waiting)
        board.resume(f"{index}{index}")
        assert fetch(waiting) == node
        board.resume(f"{index}{1 - index}")
        fetch(blockers)


def test_a_lost_bundle_is_reserved_again_and_its_actor_follows(cluster):
    lost = cluster.add_node()
    group = placement_group([{"CPU": 1}] * 2, "STRICT_SPREAD")
    index = hosts(group).index(lost.node_id)
    mover = Puppet.options(max_restarts=1, max_task_retries=1, **within(group, index)).remote()
    stayer = Puppet.options(**within(group, 1 - index)).remote()
    _, pid = fetch([mover.pid.remote(), stayer.pid.remote()])

    cluster.remove_node(lost, allow_graceful=False)
    wait_until(lambda: placement_group_table(group)["state"] == "RESCHEDULING")
    assert fetch(run.options(**within(group)).remote(here)) == cluster.head_node.node_id
    new = cluster.add_node()
    assert fetch(mover.run.remote(here)) == hosts(group)[index] == new.node_id
    assert fetch(stayer.pid.remote()) == pid


def test_a_group_ends_with_its_job_unless_it_is_detached(cluster):
    for lifetime in (None, "detached"):
        hosts(placement_group([{"CPU": 1}], name=str(lifetime), lifetime=lifetime))
    tinyray.shutdown()
    tinyray.init(address=cluster.address, namespace="shared")
    wait_until(lambda: free("CPU") == 1)
    with pytest.raises(ValueError, match="None"):
        get_placement_group("None")
    assert fetch(run.options(**within(get_placement_group("detached"))).remote(here))


def test_spread_takes_the_nodes_in_turn(cluster):
    nodes = {cluster.head_node.node_id, cluster.add_node(num_cpus=2).node_id}
    spread = run.options(num_cpus=0, scheduling_strategy="SPREAD")
    assert {fetch(spread.remote(here)) for _ in range(2)} == nodes
    assert set(fetch([spread.remote(here) for _ in range(20)])) == nodes
    actors = [Puppet.options(num_cpus=1, scheduling_strategy="SPREAD").remote() for _ in range(2)]
    assert set(fetch([actor.run.remote(here) for actor in actors])) == nodes


def test_labels_choose_nodes_for_tasks_actors_and_bundles(cluster):
    head = cluster.head_node.node_id
    a = cluster.add_node(labels={"zone": "a", "rack": "1"}, resources={"accelerator_type:T4": 1}).node_id
    b = cluster.add_node(labels={"zone": "b", "rack": "2"}).node_id
    for options, node in (
        ({"label_selector": {"zone": "b"}}, b),
        ({"label_selector": {"zone": "!in(a, b)"}}, head),
        ({"label_selector": {"zone": "in(a,b)", "rack": "!2"}}, a),
        ({"label_selector": {"ray.io/node-id": b}}, b),
        (
            {
                "label_selector": {"zone": "z"},
                "fallback_strategy": [{"label_selector": {"zone": z}} for z in "yba"],
            },
            b,
        ),
        ({"scheduling_strategy": NodeLabelSchedulingStrategy({"zone": DoesNotExist()})}, head),
        ({"scheduling_strategy": NodeLabelSchedulingStrategy({"zone": Exists()}, soft={"rack": In("2")})}, b),
        ({"accelerator_type": "T4"}, a),
        ({"resources": {"node:__internal_head__": 0.01, "node:127.0.0.1": 0.01}}, head),
    ):
        assert fetch(run.options(num_cpus=0, **options).remote(here)) == node, options
    actor = Puppet.options(label_selector={"zone": "a"}).remote()
    labels = fetch(actor.run.remote(lambda: tinyray.get_runtime_context().get_node_labels()))
    assert labels == tinyray.nodes()[1]["Labels"] == {"zone": "a", "rack": "1", "ray.io/node-id": a}
    nowhere = run.options(label_selector={"ray.io/node-id": "ab" * 28}).remote(here)
    assert isinstance(error_of(nowhere), exceptions.TaskUnschedulableError)

    group = placement_group([{"CPU": 1}] * 2, bundle_label_selector=[{"zone": "b"}, {"zone": "a"}])
    assert hosts(group) == [b, a]
    remove_placement_group(group)
    later = run.options(label_selector={"zone": "c"}).remote(here)
    one_rack = placement_group([{"CPU": 1}] * 2, topology_strategy={"rack": "STRICT_PACK"})
    assert is_pending(later)
    assert not one_rack.wait(0)
    c = cluster.add_node(num_cpus=2, labels={"zone": "c", "rack": "2"}).node_id
    assert set(hosts(one_rack)) <= {b, c}
    remove_placement_group(one_rack)
    assert fetch(later) == c


def test_affinity_can_give_up_on_a_busy_node(cluster):
    node = cluster.add_node().node_id
    hog = Puppet.options(num_cpus=1, scheduling_strategy=NodeAffinitySchedulingStrategy(node, False)).remote()
    fetch(hog.pid.remote())
    assert free("CPU") == 2
    spill = NodeAffinitySchedulingStrategy(node, True, _spill_on_unavailable=True)
    fail = NodeAffinitySchedulingStrategy(node, False, _fail_on_unavailable=True)
    assert fetch(run.options(scheduling_strategy=spill).remote(here)) != node
    assert "busy" in str(error_of(run.options(scheduling_strategy=fail).remote(here)))


def test_a_node_that_has_lost_its_room_undoes_the_whole_reservation(cluster):
    cluster.add_node(resources={"scarce": 1})
    with cluster.faults.hold("HoldBundles") as orders:
        group = placement_group([{"CPU": 2}, {"scarce": 1}])
        orders.wait()
        rival = Puppet.options(num_cpus=0, resources={"scarce": 1}).remote()
        fetch(rival.pid.remote())
    assert not group.wait(0.3)
    assert fetch(run.options(num_cpus=2).remote(here))
    tinyray.kill(rival)
    assert len(set(hosts(group))) == 2


def test_a_reservation_that_arrives_after_the_removal_takes_nothing(cluster):
    with cluster.faults.hold("HoldBundles", times=1) as order:
        group = placement_group([{"CPU": 2}])
        order.wait()
        remove_placement_group(group)
    assert hosts(placement_group([{"CPU": 2}]))
