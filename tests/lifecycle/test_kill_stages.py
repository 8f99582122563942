import os
import time

import pytest

import tinyray
from tests.support import Puppet, error_of, fetch, free, is_reaped, run, wait_until
from tinyray.util.state import resource_demand

pytestmark = pytest.mark.parametrize("force", [True, False])


@pytest.mark.parametrize("waits_for", ["an argument", "a CPU"])
def test_an_actor_killed_while_it_waits_never_starts(cluster, board, force, waits_for):
    gate = run.options(num_cpus=2).remote(board.pause, "gate")
    board.wait("gate")
    if waits_for == "a CPU":
        actor = Puppet.options(num_cpus=2).remote(lambda: board.post("started"))
    else:
        actor = Puppet.remote(lambda: board.post("started"), gate)
    call = actor.pid.remote()
    tinyray.kill(actor, force=force, wait=True)
    death = error_of(call).death
    assert (death.cause, death.step, death.exit_code, death.signal) == ("killed", "none", None, None)
    board.resume("gate")
    fetch([gate, Puppet.options(num_cpus=2).remote().pid.remote()])
    assert board.count("started") == 0


def test_a_kill_at_any_moment_of_the_start_leaves_nothing(cluster, board, force):
    for number in range(30):
        actor = Puppet.options(num_cpus=1, max_restarts=-1).remote(lambda: board.post("started"))
        time.sleep(number / 3000)  # Sweeps the kill across the lease, the fork and the constructor.
        tinyray.kill(actor, force=force, wait=True)
        assert all(map(is_reaped, board.read("started")))
        assert error_of(actor.pid.remote()).death.cause == "killed"
    wait_until(lambda: free("CPU") == 2 and not resource_demand())
    assert all(map(is_reaped, board.read("started")))


def test_an_actor_can_be_killed_in_its_constructor(cluster, board, force):
    actor = Puppet.options(max_restarts=-1).remote(lambda: board.hang("constructor"))
    call = actor.pid.remote()
    pid = board.wait("constructor")
    tinyray.kill(actor, force=force, timeout=0.2, wait=True)
    assert is_reaped(pid)
    assert error_of(call).death.cause == "killed"


def test_an_actor_killed_between_restarts_stays_dead(cluster, board, force):
    node = cluster.add_node(num_cpus=1, resources={"rare": 1})
    options = Puppet.options(resources={"rare": 1}, max_restarts=-1, max_task_retries=-1)
    actor = options.remote(lambda: board.post("started"))
    fetch(actor.pid.remote())
    cluster.remove_node(node)
    call = actor.pid.remote()
    tinyray.kill(actor, force=force, wait=True)
    assert error_of(call).death.cause == "killed"
    cluster.add_node(num_cpus=1, resources={"rare": 1})
    fetch(options.remote().pid.remote())
    assert board.count("started") == 1


def test_a_kill_that_races_with_a_crash_is_final(cluster, board, force):
    for number in range(10):
        actor = Puppet.options(max_restarts=-1).remote(lambda: board.post("started"))
        fetch(actor.pid.remote())
        actor.run.remote(os._exit, 1)
        time.sleep(number / 1000)  # Sweeps the kill across the crash and the restart.
        tinyray.kill(actor, force=force, wait=True)
        assert error_of(actor.pid.remote()).death.cause == "killed"
    assert all(map(is_reaped, board.read("started")))
