import os

import pytest

import tinyray
from tests.support import Puppet, echo, error_of, fetch, free, is_pending, is_reaped, run, wait_until, within
from tinyray import exceptions
from tinyray.util import (
    get_current_placement_group,
    get_placement_group,
    placement_group,
    placement_group_table,
    remove_placement_group,
)

pytestmark = pytest.mark.unsimulated
portable = pytest.mark.portable


def ready(*args, **kwargs):
    return fetch(placement_group(*args, **kwargs).ready())


@portable
def test_a_group_keeps_its_resources_for_its_own_work_until_it_is_removed(session):
    assert fetch(echo.remote(1)) == 1  # Its lease is still held, and has to make way.
    group = ready([{"CPU": 1}, {"CPU": 1}], name="pair")
    assert group == get_placement_group("pair")
    assert get_placement_group("pair").bundle_specs == [{"CPU": 1.0}] * 2
    with pytest.raises(exceptions.RaySystemError, match="already exists"):
        placement_group([{"CPU": 1}], name="pair")
    wait_until(lambda: free("CPU") == 0)
    outside, next_group = echo.remote("outside"), placement_group([{"CPU": 1}])
    assert fetch(run.options(**within(group, 1)).remote(get_current_placement_group)) == group
    assert is_pending(outside)
    assert not next_group.wait(0.1)
    table = placement_group_table(group)
    assert (table["state"], table["strategy"], table["name"]) == ("CREATED", "PACK", "pair")
    assert set(table["bundles_to_node_id"].values()) == {tinyray.get_runtime_context().get_node_id()}

    remove_placement_group(group)
    assert fetch(outside) == "outside"
    assert next_group.wait(15)
    assert placement_group_table()[group.id.hex()]["state"] == "REMOVED"
    assert isinstance(error_of(group.ready()), exceptions.TaskPlacementGroupRemoved)
    with pytest.raises(Exception, match="does not exist"):
        group.wait(1)
    with pytest.raises(ValueError, match="pair"):
        get_placement_group("pair")


@portable
def test_a_group_that_does_not_fit_takes_nothing_and_holds_up_no_other(session):
    group = placement_group([{"CPU": 1}, {"CPU": 1}, {"CPU": 1}])
    assert not group.wait(0.2)
    assert placement_group_table(group)["state"] == "PENDING"
    assert free("CPU") == 2
    assert ready([{"CPU": 2}])


@portable
def test_children_join_the_group_only_if_they_are_captured(session):
    group = ready([{"CPU": 1}])
    where = tinyray.remote(num_cpus=0)(lambda: get_current_placement_group())
    grandchild = tinyray.remote(num_cpus=0)(lambda: fetch(where.remote()))

    def family():
        opted_out = where.options(**within(None)).remote()
        return fetch([where.remote(), grandchild.remote(), opted_out])

    for capture in (True, False, True):
        found = fetch(run.options(**within(group, capture=capture)).remote(family))
        assert found == ([group, group, None] if capture else [None] * 3)
    actor = Puppet.options(**within(group, capture=True)).remote()
    assert fetch(actor.run.remote(family)) == [group, group, None]
    with pytest.warns(DeprecationWarning, match="placement_group"):
        assert fetch(where.options(placement_group=group).remote()) == group
    assert get_current_placement_group() is None


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_that_asks_to_be_captured_follows_each_of_its_parents(session):
    child = tinyray.remote(num_cpus=0, placement_group_capture_child_tasks=True)(get_current_placement_group)
    parent = tinyray.remote(lambda: fetch(child.remote()))
    for group in [ready([{"CPU": 1}]) for _ in range(2)] * 2:
        assert fetch(parent.options(**within(group)).remote()) == group


@pytest.mark.processes
def test_removal_ends_running_and_waiting_work_before_it_returns(session, board):
    group = ready([{"CPU": 1}, {"CPU": 1}])
    actor = Puppet.options(num_cpus=1, max_restarts=-1, **within(group, 0)).remote()
    pids = [fetch(actor.pid.remote())]
    running = run.options(**within(group)).remote(board.hang, "task")
    pids.append(board.wait("task"))
    waiting = echo.options(**within(group)).remote()
    unborn = Puppet.options(num_cpus=1, **within(group)).remote()
    assert is_pending(waiting)

    remove_placement_group(group)
    assert all(map(is_reaped, pids))
    assert free("CPU") == 2
    for ref in (running, waiting, echo.options(**within(group)).remote()):
        assert isinstance(error_of(ref), exceptions.TaskPlacementGroupRemoved)
    assert error_of(actor.pid.remote()).death.cause == "group_removed"
    assert isinstance(error_of(unborn.pid.remote()), exceptions.ActorPlacementGroupRemoved)


@portable
def test_bundles_divide_the_gpus(shutdown_after):
    tinyray.init(num_cpus=2, num_gpus=2)
    group = ready([{"GPU": 1}, {"GPU": 0.5}, {"GPU": 0.5}])
    task = run.options(num_cpus=0, num_gpus=0.5)
    refs = [
        task.options(**within(group, i)).remote(lambda: os.environ["CUDA_VISIBLE_DEVICES"]) for i in range(3)
    ]
    whole, half, other_half = fetch(refs)
    assert whole != half == other_half


@portable
def test_bad_groups_and_work_that_could_never_fit_are_refused(session):
    for bundles in ([], {"CPU": 1}, [{}], [{"CPU": 0}], [{"CPU": "1"}], [{1: 1}]):
        with pytest.raises(ValueError, match=r"[Bb]undles"):
            placement_group(bundles)
    for arguments in (
        {"strategy": "TIGHT"},
        {"lifetime": "long"},
        {"bundle_label_selector": [{}, {}]},
        {"bundle_label_selector": [{"zone": "in(a"}]},
        {"topology_strategy": {"rack": "SPREAD"}},
        {"strategy": "PACK", "topology_strategy": {}},
    ):
        with pytest.raises(ValueError, match=r"strategy|lifetime|selector"):
            placement_group([{"CPU": 1}], **arguments)
    group = placement_group([{"CPU": 1}])
    with pytest.raises(ValueError, match="index 1 is invalid"):
        echo.options(**within(group, 1)).remote()
    with pytest.raises(ValueError, match="cannot fit"):
        Puppet.options(num_cpus=2, **within(group)).remote()
    with pytest.raises(ValueError, match="cannot fit"):
        Puppet.options(**within(placement_group([{"memory": 1000}]))).remote()
    with pytest.raises(ValueError, match="placement_group"):
        echo.options(placement_group=group, scheduling_strategy="SPREAD")
