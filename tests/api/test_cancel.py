import contextlib
import os
import time

import pytest

import tinyray
from tests.support import (
    NEVER,
    Puppet,
    echo,
    error_of,
    fetch,
    free,
    hold_gil,
    is_pending,
    run,
    wait_ended,
    wait_until,
)
from tinyray.exceptions import RayTaskError, TaskCancelledError


def is_cancelled(ref):
    return isinstance(error_of(ref), TaskCancelledError)


@pytest.mark.parametrize(
    ("waits_for", "force"),
    [
        pytest.param("a CPU", False, marks=pytest.mark.portable),
        ("a CPU", True),
        ("an argument", False),  # Ray 2.61 can abort its driver when that argument arrives
        ("an argument", True),
    ],
)
def test_a_task_cancelled_while_it_waits_never_runs(session, board, waits_for, force):
    gate = run.options(num_cpus=2).remote(board.pause, "gate")
    board.wait("gate")
    ref = run.remote(board.post, "ran", gate if waits_for == "an argument" else None)
    tinyray.cancel(ref, force=force)
    assert is_cancelled(ref)
    board.resume("gate")
    fetch([gate, echo.options(num_cpus=2).remote(gate)])
    assert board.count("ran") == 0


@pytest.mark.parametrize("actor_is", ["starting", "busy"])
def test_a_call_cancelled_while_it_waits_for_its_actor_never_runs(session, board, actor_is):
    actor = Puppet.remote(lambda: actor_is == "starting" and board.pause("gate"))
    actor.run.remote(board.pause, "gate")
    board.wait("gate")
    _, ref, _ = (actor.keep.remote(item) for item in ("before", "cancelled", "after"))
    tinyray.cancel(ref)
    assert is_cancelled(ref)
    board.resume("gate")
    assert fetch(actor.kept.remote()) == ["before", "after"]


@pytest.mark.portable
def test_a_cancelled_call_that_waited_for_an_argument_holds_back_no_other(session, board):
    actor = Puppet.remote()
    ref = actor.keep.remote(run.remote(board.pause, "gate"))
    after = actor.keep.remote("after")
    tinyray.cancel(ref)
    assert is_cancelled(ref)
    assert fetch(after) == 1


@pytest.mark.portable
def test_a_running_task_is_interrupted_unwinds_and_is_not_retried(session, board):
    @tinyray.remote(retry_exceptions=True, max_retries=-1)
    def spin():
        try:
            board.pause("running")
        finally:
            board.post("unwound")

    ref = spin.remote()
    board.wait("running")
    tinyray.cancel(ref)
    assert is_cancelled(ref)
    board.wait("unwound")
    wait_until(lambda: free("CPU") == 2)
    assert board.count("running") == 1


@pytest.mark.portable
def test_a_task_cancelled_while_running_fails_with_a_task_error_too(session, board):
    ref = run.remote(board.pause, "running")
    board.wait("running")
    tinyray.cancel(ref)
    assert isinstance(error_of(ref), RayTaskError)
    assert is_cancelled(ref)


@pytest.mark.processes
@pytest.mark.parametrize("blocked_in", ["sleep", "read", "get"])
def test_cancel_interrupts_a_blocking_call(session, board, blocked_in):
    @tinyray.remote
    def block():
        try:
            board.post("blocking")
            if blocked_in == "sleep":
                time.sleep(NEVER)
            elif blocked_in == "read":
                os.read(os.pipe()[0], 1)
            else:
                tinyray.get(echo.options(num_cpus=3).remote())
        except KeyboardInterrupt:
            board.post("interrupted")
            raise

    ref = block.remote()
    board.wait("blocking")
    assert is_pending(ref)
    tinyray.cancel(ref)
    assert is_cancelled(ref)
    board.wait("interrupted")


@pytest.mark.processes
@pytest.mark.parametrize("resists_by", ["catching", "holding the GIL"])
def test_force_ends_the_worker_of_a_task_that_resists(session, board, resists_by):
    @tinyray.remote(max_retries=-1)
    def resist():
        while True:
            with contextlib.suppress(KeyboardInterrupt):
                board.post("running")
                time.sleep(NEVER) if resists_by == "catching" else hold_gil()

    ref = resist.remote()
    pid = board.wait("running")
    tinyray.cancel(ref)
    tinyray.cancel(ref, force=True)
    assert is_cancelled(ref)
    wait_ended(pid)
    wait_until(lambda: free("CPU") == 2)
    assert set(board.read("running")) == {pid}


@pytest.mark.portable
def test_cancel_reaches_every_return_and_every_dependent(session):
    first, second = echo.options(num_cpus=3, num_returns=2).remote((1, 2))
    dependent = echo.remote(second)
    tinyray.cancel(first)
    assert is_cancelled(second)
    assert is_cancelled(dependent)


@pytest.mark.portable
def test_cancel_of_a_finished_task_changes_nothing(session):
    ref = echo.remote(1)
    fetch(ref)
    tinyray.cancel(ref)
    tinyray.cancel(ref, force=True)
    assert fetch(ref) == 1


@pytest.mark.portable
def test_a_borrower_can_cancel(session, board):
    ref = run.remote(board.pause, "running")
    board.wait("running")
    fetch(run.remote(lambda refs: tinyray.cancel(refs[0]), [ref]))
    assert is_cancelled(ref)


@pytest.mark.portable
def test_a_sync_actors_running_call_is_not_interrupted(session, board):
    actor = Puppet.remote()
    ref = actor.run.remote(lambda: (board.pause("call"), board.post("finished")))
    board.wait("call")
    with pytest.raises(ValueError, match="force"):
        tinyray.cancel(ref, force=True)
    tinyray.cancel(ref)
    after = actor.keep.remote("after")
    assert is_pending(after)
    board.resume("call")
    assert fetch(after) == 1
    assert board.count("finished") == 1


@pytest.mark.parametrize("force", [False, pytest.param(True, marks=pytest.mark.processes)])
def test_a_cancel_that_races_with_completion_never_hits_another_task(session, force):
    task = run.options(max_retries=0)
    for number in range(40 if force else 200):
        target = task.remote(time.sleep, number % 5 / 5000)
        others = [task.remote(lambda n=number: time.sleep(0.001) or n) for _ in range(2)]
        time.sleep(number % 7 / 5000)  # Sweeps the cancel across the task's short life.
        tinyray.cancel(target, force=force)
        assert fetch(others) == [number, number]
        with contextlib.suppress(TaskCancelledError):
            assert fetch(target) is None


def test_force_is_refused_for_the_last_of_a_burst_of_calls(session, board):
    actor = Puppet.remote()
    actor.run.remote(board.pause, "busy")
    board.wait("busy")
    for size in (40, 41):
        refs = [actor.keep.remote(1) for _ in range(size)]
        with pytest.raises(ValueError, match="force"):
            tinyray.cancel(refs[-1], force=True)
    board.resume("busy")
    assert fetch(refs[-1]) == 81
