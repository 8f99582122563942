import asyncio
import os
import re
import time

import pytest

import tinyray
from tests.support import NEVER, Puppet, echo, error_of, fetch, hold_gil, is_running, run
from tinyray.exceptions import GetTimeoutError, RayActorError, TaskCancelledError, TaskTimeoutError

BRIEF = 0.2


def oversleep():
    time.sleep(NEVER)


def spin():
    while True:
        pass


@tinyray.remote
class Sleeper:
    @tinyray.method(timeout=BRIEF)
    async def oversleep(self):
        await asyncio.sleep(NEVER)

    async def pid(self):
        return os.getpid()


@pytest.mark.processes
def test_a_task_is_interrupted_and_its_error_says_where(session):
    error = error_of(run.options(timeout=BRIEF).remote(oversleep))
    assert isinstance(error, TaskTimeoutError)
    assert isinstance(error, TimeoutError)
    assert not isinstance(error, GetTimeoutError)
    assert "time.sleep(NEVER)" in str(error)


@pytest.mark.parametrize("max_concurrency", [1, 2])
def test_an_actor_lives_on_after_a_call_has_timed_out(session, max_concurrency):
    actor = Puppet.options(max_concurrency=max_concurrency).remote()
    fetch(actor.keep.remote("state"))
    error = error_of(actor.run.options(timeout=BRIEF).remote(spin))
    assert isinstance(error, TaskTimeoutError)
    assert "in spin" in str(error)
    assert fetch(actor.kept.remote()) == ["state"]


@pytest.mark.processes
def test_a_runaway_regular_expression_is_interrupted_though_it_holds_the_gil(session):
    actor = Puppet.remote()
    pid = fetch(actor.pid.remote())
    error = error_of(actor.run.options(timeout=BRIEF).remote(re.match, "(a+)+$", "a" * 80 + "b"))
    assert "was interrupted" in str(error)
    assert fetch(actor.pid.remote()) == pid


def test_a_call_that_swallows_the_interrupt_returns_no_partial_result(session):
    def partial():
        try:
            spin()
        except BaseException:
            return "partial"

    assert isinstance(error_of(run.options(timeout=BRIEF).remote(partial)), TaskTimeoutError)


def test_a_coroutine_is_cancelled(session):
    actor = Sleeper.remote()
    pid = fetch(actor.pid.remote())
    error = error_of(actor.oversleep.remote())
    assert isinstance(error, TaskTimeoutError)
    assert "await asyncio.sleep(NEVER)" in str(error)
    assert fetch(actor.pid.remote()) == pid


def test_time_in_a_queue_does_not_count(session, board):
    actor = Puppet.remote()
    first = actor.run.remote(board.pause, "first")
    second = actor.keep.options(timeout=2).remote(1)
    assert not tinyray.wait([second], timeout=2.2)[0]
    board.resume("first")
    assert fetch([first, second]) == [None, 1]


@pytest.mark.parametrize(
    ("listed", "runs"), [(False, 1), (True, 1), ([KeyError], 1), ([TaskTimeoutError], 3)]
)
def test_it_is_retried_only_if_that_is_listed(session, board, listed, runs):
    task = run.options(timeout=0.5, max_retries=2, retry_exceptions=listed)
    assert isinstance(error_of(task.remote(lambda: (board.post("runs"), spin()))), TaskTimeoutError)
    assert board.count("runs") == runs


def test_its_children_are_cancelled(session):
    def parent(keeper):
        child = echo.options(resources={"absent": 1}).remote()
        fetch(keeper.keep.remote([child]))
        tinyray.get(child)

    keeper = Puppet.remote()
    fetch(keeper.pid.remote())
    assert isinstance(error_of(run.options(timeout=3).remote(parent, keeper)), TaskTimeoutError)
    assert isinstance(error_of(fetch(keeper.kept.remote())[0][0]), TaskCancelledError)


@pytest.mark.parametrize("value", [0, -1, "1", float("nan")])
def test_a_bad_timeout_is_refused(value):
    with pytest.raises((TypeError, ValueError), match="timeout"):
        run.options(timeout=value)


def test_what_does_not_yield_is_killed_and_an_actor_restarts(shutdown_after, board):
    def stubborn():
        board.post("runs")
        hold_gil()

    tinyray.init(num_cpus=1, kill_timeout=0.5)
    actor, mortal = Puppet.options(max_restarts=1, max_task_retries=5).remote(), Puppet.remote()
    refs = [target.options(timeout=BRIEF).remote(stubborn) for target in (run, actor.run, mortal.run)]
    behind = actor.pid.remote()
    for error in map(error_of, refs):
        assert isinstance(error, TaskTimeoutError)
        assert "in stubborn" in str(error)
    assert fetch(behind) not in board.read("runs")
    assert isinstance(error_of(mortal.pid.remote()), RayActorError)
    assert board.count("runs") == 3
    assert not any(map(is_running, board.read("runs")))
