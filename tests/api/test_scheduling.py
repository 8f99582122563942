import pytest

import tinyray
from tests.support import Puppet, echo, fetch, free, hold_gil, is_pending, run, wait_until


@pytest.mark.portable
@pytest.mark.parametrize(("num_cpus", "at_once"), [(None, 2), (2, 1), (0.5, 4), (0.4, 5)])
def test_as_many_tasks_run_as_fit(session, board, num_cpus, at_once):
    refs = [run.options(num_cpus=num_cpus).remote(board.pause, "task") for _ in range(at_once + 1)]
    board.wait("task", at_once)
    assert is_pending(refs[-1])
    assert board.count("task") == at_once
    board.resume("task")
    fetch(refs)
    wait_until(lambda: free("CPU") == 2)


@pytest.mark.portable
def test_a_full_node_lists_no_cpu_and_still_runs_tasks_that_need_none(session, board):
    run.options(num_cpus=2).remote(board.pause, "hog")
    board.wait("hog")
    wait_until(lambda: "CPU" not in tinyray.available_resources())
    assert tinyray.cluster_resources()["CPU"] == 2
    assert fetch(echo.options(num_cpus=0).remote(1)) == 1


@pytest.mark.portable
def test_a_task_that_waits_for_an_argument_takes_no_cpu(session, board):
    gate = run.remote(board.pause, "gate")
    waiting = [echo.remote(gate) for _ in range(4)]
    assert fetch(echo.remote(1)) == 1
    board.resume("gate")
    assert fetch(waiting) == [None] * 4


@pytest.mark.portable
@pytest.mark.parametrize("block_in", ["get", "wait"])
def test_a_blocked_task_lends_its_cpu(session, block_in):
    @tinyray.remote
    def depth(levels):
        if levels == 0:
            return 0
        child = depth.remote(levels - 1)
        if block_in == "wait":
            tinyray.wait([child])
        return tinyray.get(child) + 1

    assert fetch(depth.remote(6)) == 6
    wait_until(lambda: free("CPU") == 2)


@pytest.mark.portable
def test_nested_fan_out_finishes_on_two_cpus(session):
    @tinyray.remote
    def leaves(levels):
        return sum(tinyray.get([leaves.remote(levels - 1) for _ in range(2)])) if levels else 1

    assert fetch(leaves.remote(3)) == 8


@pytest.mark.portable
def test_a_task_takes_its_cpu_back_after_lending_it(session, board):
    @tinyray.remote
    def parent():
        tinyray.get(echo.remote())
        board.pause("parent")

    parent.remote()
    board.wait("parent")
    wait_until(lambda: free("CPU") == 1)


@pytest.mark.portable
def test_an_idle_lease_yields_to_another_shape_and_another_caller(session):
    fetch([echo.remote(n) for n in range(50)])
    assert fetch(echo.options(num_cpus=2).remote(1)) == 1
    assert fetch(Puppet.remote().run.remote(lambda: fetch(echo.options(num_cpus=2).remote(2)))) == 2


@pytest.mark.parametrize("slow", ["blocked", pytest.param("holding the GIL", marks=pytest.mark.processes)])
def test_one_slow_task_holds_up_no_short_one(session, board, slow):
    @tinyray.remote
    def step(number):
        if number == "slow":
            board.pause("slow") if slow == "blocked" else hold_gil()
        return number

    fetch([step.remote(n) for n in range(300)])  # The function now looks short enough to pipeline.
    before = [step.remote(n) for n in range(100)]
    slow_ref = step.remote("slow")
    after = [step.remote(n) for n in range(100)]
    assert fetch(before + after) == [*range(100)] * 2
    tinyray.cancel(slow_ref, force=slow != "blocked")


def test_tasks_submitted_together_can_wait_for_each_other(session, board):
    @tinyray.remote
    def step(meet):
        return meet and (board.post("here"), board.wait("here", 2))

    fetch([step.remote(False) for _ in range(300)])
    fetch([step.remote(True), step.remote(True)])
    assert board.count("here") == 2


@pytest.mark.portable
def test_an_actor_takes_no_cpu_unless_it_asks(session):
    idle = [Puppet.remote() for _ in range(3)]
    fetch([actor.pid.remote() for actor in idle])
    wait_until(lambda: free("CPU") == 2)
    greedy = Puppet.options(num_cpus=2).remote()
    fetch(greedy.pid.remote())
    waiting = echo.remote(1)
    assert is_pending(waiting)
    del greedy
    assert fetch(waiting) == 1


@pytest.mark.portable
def test_work_that_no_node_can_hold_stays_pending_and_blocks_nothing(session):
    too_big = echo.options(num_cpus=3).remote()
    assert fetch(echo.remote(1)) == 1
    assert is_pending(too_big)
    tinyray.cancel(too_big)
