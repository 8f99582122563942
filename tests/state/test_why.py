import os

import pytest

import tinyray
from tests.state.looking import command, command_json, task_id, why
from tests.support import LARGE, NEVER, Puppet, echo, fail, fetch, is_reaped, run, wait_until
from tinyray.util import state
from tinyray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

pytestmark = pytest.mark.usefixtures("cluster")


def actor_id(name):
    return state.list_actors(filters=[("name", "=", name)])[0].actor_id


def test_which_resource_and_who_holds_it(board):
    actor = Puppet.options(num_cpus=1).remote()
    pid = fetch(actor.pid.remote())
    hog = run.options(name="hog").remote(board.hang, "hog")
    hog_pid = board.wait("hog")
    task, _second = echo.remote(), Puppet.options(name="second", num_cpus=1).remote()
    for subject in (task_id(task), task, "second", actor_id("second")[:12]):
        said = why(subject, "needs 1 CPU, and waits for CPU, held by")
        assert f"actor Puppet in pid {pid} (1 CPU)" in said
        assert f"task hog in pid {hog_pid} (1 CPU)" in said
    why(echo.remote(value=hog), f"waits for its argument 'value' (object {hog.hex()})")
    _third = Puppet.options(name="third").remote(hog)
    why("third", f"waits for its argument 0 (object {hog.hex()})")
    why(hog, f"is running in pid {hog_pid}")
    why(_second.pid.remote(), "waits for its actor. Actor Puppet needs 1 CPU")


def test_what_no_node_has():
    why(echo.options(num_gpus=1).remote(), "no node that it may use has that much GPU")
    why(echo.options(label_selector={"zone": "moon"}).remote(), "has the labels {zone: in(moon)}.")


def test_placement_groups(board):
    def inside(group):
        return run.options(scheduling_strategy=PlacementGroupSchedulingStrategy(group))

    group = tinyray.util.placement_group([{"CPU": 2}], name="all")
    _first = inside(group).options(num_cpus=2).remote(board.hang, "first")
    pid = board.wait("first")
    why(echo.remote(), "held by placement group all")
    why(inside(group).remote(int), f"held by task run in pid {pid}")
    why(inside(tinyray.util.placement_group([{"CPU": 9}])).remote(int), "could not hold")


def test_a_call_behind_another(board):
    actor = Puppet.remote()
    actor.run.remote(board.hang, "first")
    why(actor.pid.remote(), f"is queued in pid {board.wait('first')}, behind Puppet.run")


def test_an_idle_worker_that_owns_tasks():
    def leave_children():
        for _ in range(90):
            echo.options(resources={"absent": 1}).remote()
        return os.getpid()

    why(fetch(run.remote(leave_children)), "is idle, but stays because it owns 90 in-flight tasks")


def test_an_exit_and_then_a_death(board):
    actor = Puppet.options(name="slow").remote(on_exit=lambda: board.hang("hook"))
    pid = fetch(actor.pid.remote())
    why("slow", f"kept by a handle in pid {os.getpid()}")
    tinyray.kill(actor, force=False, timeout=NEVER)
    said = why(pid, f"by a call of kill() in pid {os.getpid()}")
    assert "still in its exit hooks, and gets SIGKILL in" in said
    tinyray.kill(actor)
    why("slow", "is dead: it was killed by kill() (SIGKILL")
    assert is_reaped(pid)
    why(pid, "is gone: it was killed")


def test_failures():
    _actor = Puppet.options(name="broken").remote(lambda: 1 / 0)
    assert "ZeroDivisionError" in why("broken", "its constructor raised")
    why(fail.remote(), "UserError: boom")


def test_who_keeps_an_object(board):
    actor, ref = Puppet.remote(), tinyray.put(bytes(LARGE))
    pid, name = fetch(actor.pid.remote()), ref.hex()
    fetch(actor.keep.remote([ref]))
    outer, user = tinyray.put([ref]), echo.options(num_gpus=1).remote(ref)
    del ref
    said = why(name, f"a ref in pid {pid}")
    assert f"inside object {outer.hex()}" in said
    assert f"the pending task echo {task_id(user)}" in said
    answer = command_json("why", name)
    assert (answer["kind"], answer["id"], answer["unanswered"]) == ("object", name, [])


def test_unknown_and_ambiguous_ids():
    refs = [echo.options(num_gpus=1).remote() for _ in range(2)]
    assert "nothing is known by the id 'nope'" in command("why", "nope", status=1).stderr
    assert "could be task" in command("why", task_id(refs[0])[:40], status=1).stderr
    assert "empty" in command("why", " ", status=1).stderr


def test_names_cannot_steer_the_terminal():
    ref = echo.options(name="\x1b[2Jevil", num_gpus=1).remote()
    wait_until(state.list_tasks)
    for arguments in (("why", ref), ("list", "tasks")):
        assert "\\x1b[2Jevil" in command(*arguments).stdout


def test_a_constructor_that_does_not_return(board):
    actor = Puppet.options(name="stuck").remote(lambda: board.hang("constructor"))
    pid = board.wait("constructor")
    why("stuck", f"is running its constructor in pid {pid}")
    tinyray.kill(actor, force=False, timeout=NEVER)
    why(pid, "still running Puppet.__init__")
