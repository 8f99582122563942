import os
import signal

import pytest

import tinyray
from tests.support import (
    LARGE,
    Puppet,
    echo,
    error_of,
    fetch,
    free,
    hold_gil,
    is_reaped,
    run,
    wait_until,
)
from tinyray.exceptions import ActorDiedError, OwnerDiedError
from tinyray.util.state import resource_demand

pytestmark = pytest.mark.usefixtures("cluster")


@pytest.mark.parametrize("ending", ["kill", "graceful kill", "crash"])
def test_an_owner_ends_without_waiting_for_its_ninety_tasks_and_they_end_too(board, ending):
    def resist():
        board.post("running")
        hold_gil()

    owner = Puppet.remote()
    pid, refs = fetch(
        [owner.pid.remote(), owner.keep_result.remote(lambda: [run.remote(resist) for _ in range(90)])]
    )
    board.wait("running", 2)
    if ending == "crash":
        os.kill(pid, signal.SIGKILL)
    else:
        tinyray.kill(owner, force=ending == "kill", timeout=0.3, wait=True)
    assert all(isinstance(error_of(ref), OwnerDiedError) for ref in refs)
    wait_until(lambda: free("CPU") == 2 and resource_demand() == [])
    assert all(map(is_reaped, board.read("running")))


def test_borrowers_that_are_waiting_learn_of_the_owners_death(board):
    owner = Puppet.remote()
    ref = fetch(owner.keep_result.remote(lambda: echo.options(num_cpus=3).remote()))
    waiters = [echo.remote(ref), run.remote(lambda refs: (board.post("waiting"), tinyray.get(refs)), [ref])]
    board.wait("waiting")
    tinyray.kill(owner)
    for waiter in waiters:
        assert isinstance(error_of(waiter), OwnerDiedError)


def test_a_stored_object_goes_with_its_owner():
    owner = Puppet.remote()
    ref = fetch(owner.keep_result.remote(lambda: tinyray.put(bytes(LARGE))))
    tinyray.kill(owner, wait=True)
    assert isinstance(error_of(ref), OwnerDiedError)


def test_a_result_belongs_to_its_caller_and_outlives_the_actor_that_made_it():
    actor = Puppet.remote()
    ref = actor.run.remote(bytes, LARGE)
    tinyray.wait([ref])
    tinyray.kill(actor, wait=True)
    assert fetch(ref) == bytes(LARGE)


def test_actors_die_with_their_owner_down_the_generations_and_are_not_restarted(board):
    def make_child():
        return Puppet.options(max_restarts=-1).remote(lambda: board.post("started"))

    owner = Puppet.remote()
    child = fetch(owner.keep_result.remote(make_child))
    grandchild = fetch(child.keep_result.remote(make_child))
    fetch(grandchild.pid.remote())
    tinyray.kill(owner)
    wait_until(lambda: all(map(is_reaped, board.read("started"))))
    for actor in (child, grandchild):
        error = error_of(actor.pid.remote())
        assert isinstance(error, ActorDiedError)
        assert error.death.cause == "owner_died"
    assert board.count("started") == 2


def test_a_detached_actor_outlives_its_creator_and_can_still_restart():
    creator = Puppet.remote()
    options = {"name": "survivor", "lifetime": "detached", "max_restarts": 1, "max_task_retries": 1}
    actor = fetch(creator.run.remote(lambda: Puppet.options(**options).remote()))
    pid = fetch(actor.pid.remote())
    tinyray.kill(creator, wait=True)
    assert fetch(actor.pid.remote()) == pid
    tinyray.kill(actor, no_restart=False, wait=True)
    assert fetch(actor.pid.remote()) != pid


def test_an_idle_worker_that_owns_something_is_kept(board):
    ref, actor = fetch(run.remote(lambda: (tinyray.put("kept"), Puppet.remote())))
    crowd = [run.options(num_cpus=0).remote(board.pause, "crowd") for _ in range(8)]
    board.wait("crowd", 8)
    board.resume("crowd")
    fetch(crowd)
    wait_until(lambda: free("CPU") == 2)
    assert fetch([ref, actor.keep.remote("item")]) == ["kept", 1]
