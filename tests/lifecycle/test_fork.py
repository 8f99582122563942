"""A user's own `fork`, in the driver and in a worker."""

import multiprocessing
import os
import signal
import sys

import pytest

import tinyray
from tests.support import (
    LARGE,
    Puppet,
    descendants,
    echo,
    error_of,
    fetch,
    is_running,
    run,
    wait_ended,
)
from tinyray.exceptions import ActorDiedError, WorkerCrashedError


@pytest.mark.parametrize("child_does", ["exit", "shutdown"])
def test_a_forked_child_that_leaves_does_not_harm_the_session(driver, child_does):
    def program():
        tinyray.init(num_cpus=1)
        actor, ref = Puppet.remote(), tinyray.put(b"x" * LARGE)
        fetch([actor.keep.remote("before"), echo.remote()])
        if (child := os.fork()) == 0:
            actor = ref = None
            if child_does == "shutdown":
                tinyray.shutdown()
            sys.exit(0)  # Runs atexit hooks and finalizers.
        status = os.waitpid(child, 0)[1]
        fetch(echo.remote(bytes(LARGE)))
        return status, fetch(actor.kept.remote()), fetch(ref) == b"x" * LARGE

    assert driver(program).result() == [0, ["before"], True]


@pytest.mark.parametrize("where", ["embedded", "on a cluster"])
def test_a_forked_child_does_not_keep_a_killed_drivers_job_alive(request, driver, board, where):
    address = request.getfixturevalue("cluster").address if where == "on a cluster" else "local"

    def program():
        tinyray.init(address=address)
        actor = Puppet.remote(lambda: board.post("worker"))
        fetch(actor.pid.remote())
        board.hang("parent" if os.fork() else "child")

    program = driver(program)
    child = board.wait("child")
    try:
        processes = descendants(program.pid) - {child}
        program.kill()
        wait_ended(board.wait("worker"), *processes)
        assert is_running(child)
    finally:
        os.kill(child, signal.SIGKILL)


def test_a_forked_child_does_not_hide_a_workers_death(session, board):
    def fork_and_crash():
        if os.fork() == 0:
            os.setsid()
            board.hang("child")
        os._exit(1)

    assert isinstance(error_of(run.options(max_retries=0).remote(fork_and_crash)), WorkerCrashedError)
    assert isinstance(error_of(Puppet.remote().run.remote(fork_and_crash)), ActorDiedError)


def test_a_child_that_exits_does_not_end_or_answer_for_its_actor(session, board):
    def fork_and_wait():
        if (child := os.fork()) == 0:
            sys.exit(0)
        os.waitpid(child, 0)
        return "parent"

    actor = Puppet.remote(on_exit=lambda: board.post("exit hook"))
    assert fetch(actor.run.remote(fork_and_wait)) == "parent"
    assert fetch(actor.keep.remote("item")) == 1
    assert board.count("exit hook") == 0


def test_multiprocessing_works_in_the_driver_and_in_a_task(driver):
    def use_pool():
        with multiprocessing.get_context("fork").Pool(2) as pool:
            return pool.map(abs, [-1, -2])

    def program():
        tinyray.init(num_cpus=1)
        return use_pool(), fetch(run.remote(use_pool)), fetch(echo.remote(1))

    assert driver(program).result() == [[1, 2], [1, 2], 1]
