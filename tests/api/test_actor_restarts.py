import os
import signal

import pytest

import tinyray
from tests.support import Puppet, error_of, fetch, wait_until
from tinyray.exceptions import ActorDiedError, ActorUnavailableError

pytestmark = pytest.mark.processes


def pid_once_available(actor):
    def attempt():
        try:
            return fetch(actor.pid.remote())
        except ActorUnavailableError:
            return None

    return wait_until(attempt)


@pytest.mark.portable
def test_a_crash_is_final_by_default(session):
    actor = Puppet.remote()
    assert isinstance(error_of(actor.run.remote(os._exit, 1)), ActorDiedError)
    assert isinstance(error_of(actor.pid.remote()), ActorDiedError)


@pytest.mark.portable
def test_an_actor_restarts_with_fresh_state_until_its_restarts_are_spent(session):
    actor = Puppet.options(max_restarts=1).remote()
    first_pid, _ = fetch([actor.pid.remote(), actor.keep.remote("lost")])
    assert isinstance(error_of(actor.run.remote(os._exit, 1)), ActorUnavailableError)
    assert pid_once_available(actor) != first_pid
    assert fetch(actor.kept.remote()) == []
    assert isinstance(error_of(actor.run.remote(os._exit, 1)), ActorDiedError)


def test_a_restart_keeps_the_constructors_arguments(session, board):
    @tinyray.remote(max_restarts=1, max_task_retries=1)
    class Reader:
        def __init__(self, value, refs):
            self.values = [value, *tinyray.get(refs)]

        def read_after_a_crash(self):
            board.post("ran")
            return self.values if board.count("ran") > 1 else os._exit(1)

    actor = Reader.remote(tinyray.put("direct"), [tinyray.put("nested")])
    assert fetch(actor.read_after_a_crash.remote()) == ["direct", "nested"]


@pytest.mark.portable
def test_max_task_retries_bounds_the_runs_of_a_call(session, board):
    actor = Puppet.options(max_restarts=-1, max_task_retries=2).remote()
    ref = actor.run.remote(lambda: (board.post("ran"), os._exit(1)))
    assert isinstance(error_of(ref), ActorUnavailableError)
    assert board.count("ran") == 3


def test_retried_calls_run_in_the_order_submitted(session, board):
    def step(number):
        board.post("steps", [os.getpid(), number])
        if number == 20 and not board.count("crash"):
            board.pause("crash")
            os._exit(1)
        return number

    actor = Puppet.options(max_restarts=1, max_task_retries=-1).remote()
    refs = [actor.run.remote(step, n) for n in range(50)]
    first_pid = board.wait("crash")
    board.resume("crash")
    refs += [actor.run.remote(step, n) for n in range(50, 100)]
    assert fetch(refs) == list(range(100))
    again = [number for pid, number in board.read("steps") if pid != first_pid]
    assert again == sorted(set(again))
    assert again[-80:] == list(range(20, 100))


@pytest.mark.portable
def test_kill_can_leave_the_restarts_in_force(session, board):
    actor = Puppet.options(max_restarts=1).remote(lambda: board.post("started"))
    fetch(actor.pid.remote())
    tinyray.kill(actor, no_restart=False)
    assert board.wait("started", 2) == pid_once_available(actor)


@pytest.mark.portable
def test_a_borrowed_handle_follows_a_restart(session):
    actor, caller = Puppet.options(max_restarts=1, max_task_retries=-1).remote(), Puppet.remote()

    def ask(actor):
        return tinyray.get(actor.pid.remote())

    fetch(caller.keep.remote(actor))
    first_pid = fetch(caller.run.remote(ask, actor))
    os.kill(first_pid, signal.SIGKILL)
    assert fetch(caller.run.remote(ask, actor)) != first_pid


@pytest.mark.portable
def test_a_failed_constructor_is_not_run_again(session, board):
    actor = Puppet.options(max_restarts=3).remote(lambda: (board.post("started"), 1 / 0))
    assert isinstance(error_of(actor.pid.remote()), ActorDiedError)
    assert board.count("started") == 1
