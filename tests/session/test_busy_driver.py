"""A driver sends tasks ahead to its workers, and they behave as if they were still in its queue."""

import itertools
import os
import time

import pytest

import tinyray
from tests.support import echo, ends_while_gil_is_held, error_of, fetch, hold_gil, run, wait_until
from tinyray._process import syscalls
from tinyray.exceptions import TaskCancelledError, WorkerCrashedError
from tinyray.util.state import list_tasks


@pytest.fixture
def two_cpus(shutdown_after):
    tinyray.init(num_cpus=2)


def occupy_both(board):
    refs = [run.remote(board.pause, name) for name in ("first", "second")]
    board.wait("first"), board.wait("second")
    return refs


@pytest.mark.parametrize("was_short", [False, True])
def test_tasks_keep_running_while_the_driver_holds_its_gil(two_cpus, board, python, was_short):
    witness = python("-c", "import time; time.sleep(300)").pid

    @tinyray.remote
    def step(name=None):
        if name:
            board.pause(name)
            board.post("done")
            if board.count("done") == 40:
                os.kill(witness, 9)

    if was_short:
        fetch([step.remote() for _ in range(200)])
    pending = tinyray._api.worker.require().tasks.pending.values()
    for gate in map(str, itertools.count()):  # again if one was sent behind the other, which costs a lease
        holding = [run.remote(board.pause, gate) for _ in range(2)]
        board.wait(gate, 2)
        if all(task.lease.is_open for task in list(pending)):
            break
        board.resume(gate)
        fetch(holding)
    refs = [step.remote("gate") for _ in range(40)]
    wait_until(lambda: all(task.link for task in list(pending)))
    board.resume(gate)
    pidfd = syscalls.pidfd_open(witness)
    board.resume("gate")
    assert ends_while_gil_is_held(pidfd)
    os.close(pidfd)
    assert fetch(refs) == [None] * 40


def test_a_task_never_waits_behind_another_while_a_worker_is_free(two_cpus, board):
    occupy_both(board)
    refs = [echo.remote(number) for number in range(30)]
    board.resume("second")
    assert fetch(refs) == list(range(30))


def test_a_stream_of_later_tasks_does_not_starve_one_behind_a_long_task(two_cpus, board):
    occupy_both(board)
    early = [echo.remote(number) for number in range(4)]
    later = [run.remote(time.sleep, 0.05) for _ in range(1000)]
    board.resume("second")
    assert fetch(early) == list(range(4))
    assert tinyray.wait(later, num_returns=len(later), timeout=0)[1]


def test_they_are_listed_as_waiting(two_cpus, board):
    occupy_both(board)
    refs = [echo.remote() for _ in range(6)]
    rows = list_tasks(filters=[("name", "=", "echo")])
    assert [(row.state, row.worker_id) for row in rows] == [("PENDING_NODE_ASSIGNMENT", None)] * len(refs)


@pytest.mark.parametrize("force", [False, True])
def test_one_is_cancelled_at_once_and_alone_behind_a_task_that_holds_the_gil(shutdown_after, board, force):
    tinyray.init(num_cpus=1)
    ahead = run.remote(lambda: (board.post("holding"), hold_gil()))
    board.wait("holding")
    cancelled, spared = run.remote(board.post, "ran"), echo.remote(1)
    tinyray.cancel(cancelled, force=force)
    assert isinstance(error_of(cancelled), TaskCancelledError)
    assert not tinyray.wait([ahead], timeout=0)[0]
    tinyray.cancel(ahead, force=True)
    assert fetch(spared) == 1
    assert not board.count("ran")


def test_a_crash_costs_the_tasks_behind_it_nothing(shutdown_after, board):
    tinyray.init(num_cpus=1)
    crashing = run.options(max_retries=0).remote(board.pause, "doomed")
    pid = board.wait("doomed")
    refs = [run.options(max_retries=0).remote(board.post, "order", number) for number in range(10)]
    os.kill(pid, 9)
    assert isinstance(error_of(crashing), WorkerCrashedError)
    fetch(refs)
    assert board.read("order") == list(range(10))
