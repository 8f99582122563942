import pytest

import tinyray
from tests.support import Puppet, echo, fetch, run, wait_until
from tinyray.util.state import resource_demand


def test_demand_is_listed_by_shape_and_goes_once_it_is_met(cluster):
    assert resource_demand() == []
    actors = [Puppet.options(num_cpus=1, resources={"rare": 1}).remote() for _ in range(3)]
    task = echo.options(num_cpus=4).remote(1)
    expected = [{"resources": {"CPU": 4.0}, "count": 1}, {"resources": {"CPU": 1.0, "rare": 1.0}, "count": 3}]
    wait_until(lambda: sorted(resource_demand(), key=lambda shape: shape["count"]) == expected)
    cluster.add_node(num_cpus=7, resources={"rare": 3})
    fetch([task, *(actor.pid.remote() for actor in actors)])
    wait_until(lambda: resource_demand() == [])


def test_every_task_that_waits_counts(cluster):
    refs = [echo.options(num_cpus=4).remote() for _ in range(5)]
    wait_until(lambda: resource_demand() == [{"resources": {"CPU": 4.0}, "count": len(refs)}])


@pytest.mark.parametrize("ending", ["kill", "last handle", "cancel"])
def test_work_ended_straight_after_it_was_made_leaves_no_demand_and_never_starts(cluster, board, ending):
    for _ in range(30):
        if ending == "cancel":
            tinyray.cancel(run.options(resources={"rare": 1}).remote(board.post, "started"))
            continue
        actor = Puppet.options(resources={"rare": 1}).remote(lambda: board.post("started"))
        if ending == "kill":
            tinyray.kill(actor)
        del actor
    fetch(Puppet.remote().pid.remote())
    wait_until(lambda: resource_demand() == [])
    cluster.add_node(num_cpus=1, resources={"rare": 1})
    fetch(Puppet.options(resources={"rare": 1}).remote().pid.remote())
    assert board.count("started") == 0
