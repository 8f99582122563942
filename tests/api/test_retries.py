import os
import sys

import pytest

import tinyray
from tests.support import UserError, echo, error_of, fail, fetch, run
from tinyray.exceptions import WorkerCrashedError


@pytest.mark.portable
@pytest.mark.processes
@pytest.mark.parametrize("leave", [os._exit, sys.exit])
def test_a_task_that_exits_runs_four_times(session, board, leave):
    ref = run.remote(lambda: (board.post("ran"), leave(1)))
    assert isinstance(error_of(ref), WorkerCrashedError)
    assert board.count("ran") == 4


@pytest.mark.portable
@pytest.mark.processes
@pytest.mark.parametrize("max_retries", [0, 1])
def test_max_retries_bounds_the_runs(session, board, max_retries):
    ref = run.options(max_retries=max_retries).remote(lambda: (board.post("ran"), os._exit(1)))
    assert isinstance(error_of(ref), WorkerCrashedError)
    assert board.count("ran") == max_retries + 1


@pytest.mark.portable
@pytest.mark.processes
def test_unlimited_retries_keep_their_arguments_until_the_task_succeeds(session, board):
    @tinyray.remote(max_retries=-1)
    def flaky(refs):
        board.post("ran")
        if board.count("ran") < 6:
            os._exit(1)
        return tinyray.get(refs[0])

    ref = flaky.remote([tinyray.put("kept")])
    assert fetch(ref) == "kept"


@pytest.mark.processes
def test_a_crash_costs_the_tasks_around_it_nothing(session, board):
    @tinyray.remote(max_retries=0)
    def step(number):
        board.post("ran", number)
        return os._exit(1) if number == 200 else number

    refs = [step.remote(n) for n in range(400)]
    assert isinstance(error_of(refs.pop(200)), WorkerCrashedError)
    assert fetch(refs) == [n for n in range(400) if n != 200]
    assert sorted(board.read("ran")) == list(range(400))


@pytest.mark.portable
@pytest.mark.parametrize(
    ("retry_exceptions", "runs"), [(False, 1), (True, 3), ([UserError], 3), ([Exception], 3), ([KeyError], 1)]
)
def test_retry_exceptions_picks_the_errors_to_retry(session, board, retry_exceptions, runs):
    @tinyray.remote(max_retries=2, retry_exceptions=retry_exceptions)
    def broken():
        board.post("ran")
        raise UserError

    assert isinstance(error_of(broken.remote()), UserError)
    assert board.count("ran") == runs


@pytest.mark.portable
def test_dependents_see_only_the_attempt_that_succeeded(session, board):
    @tinyray.remote(retry_exceptions=True)
    def flaky():
        board.post("ran")
        return board.count("ran") if board.count("ran") > 2 else 1 / 0

    assert fetch(echo.remote(flaky.remote())) == 3


@pytest.mark.portable
def test_a_failed_argument_keeps_the_task_from_running(session, board):
    ref = run.options(retry_exceptions=True).remote(board.post, "ran", fail.remote())
    assert isinstance(error_of(ref), UserError)
    assert board.count("ran") == 0
