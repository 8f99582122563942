"""What a nursery owns, and how it ends when nothing goes wrong."""

import asyncio
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

import tinyray
from tests.support import Puppet, UserError, echo, error_of, fail, fetch, is_running, run
from tinyray.exceptions import ActorDiedError, TaskCancelledError


def finish_slowly(board):
    """A function that is still running when a nursery that did not wait would have left."""
    return lambda: (time.sleep(0.1), board.post("finished"))


@pytest.mark.portable
def test_a_normal_exit_waits_for_tasks_and_calls_whose_refs_were_dropped(session, board):
    outsider = Puppet.remote()
    with tinyray.nursery():
        run.remote(finish_slowly(board))
        Puppet.remote().run.remote(finish_slowly(board))
        outsider.run.remote(finish_slowly(board))
        kept = echo.remote(1)
    assert board.count("finished") == 3
    assert tinyray.get(kept, timeout=0) == 1
    assert fetch(outsider.keep.remote("alive")) == 1


def test_a_normal_exit_waits_for_descendants(session, board):
    grandchild = finish_slowly(board)
    with tinyray.nursery():
        run.remote(lambda: run.remote(lambda: run.remote(grandchild) and None) and None)
    assert board.count("finished") == 1


@pytest.mark.portable
def test_a_normal_exit_ends_its_actors_gracefully_after_their_calls(session, board):
    with tinyray.nursery():
        actor = Puppet.remote(on_exit=lambda: board.post("exit", board.count("finished")))
        actor.run.remote(finish_slowly(board))
    assert board.read("exit") == [1]
    assert isinstance(error_of(actor.pid.remote()), ActorDiedError)


@pytest.mark.processes
def test_actors_that_its_tasks_and_actors_made_are_gone_at_its_exit(session):
    with tinyray.nursery():
        parent = Puppet.remote()
        actors = [parent, *fetch([call.remote(lambda: Puppet.remote()) for call in (run, parent.run)])]
        pids = fetch([actor.pid.remote() for actor in actors])
    assert not any(map(is_running, pids))


@pytest.mark.portable
def test_a_detached_actor_is_exempt(session):
    options = Puppet.options(name=uuid.uuid4().hex, lifetime="detached")
    with tinyray.nursery():
        after_normal_exit = options.remote()
    assert fetch(after_normal_exit.keep.remote("alive")) == 1
    tinyray.kill(after_normal_exit)
    with pytest.raises(UserError), tinyray.nursery():
        after_abort = options.remote()
        raise UserError
    assert fetch(after_abort.keep.remote("alive")) == 1
    tinyray.kill(after_abort)


@pytest.mark.portable
@pytest.mark.unsimulated
def test_work_from_before_after_or_another_thread_is_not_its_own(session, board):
    before = run.remote(board.pause, "task")
    with ThreadPoolExecutor(1) as thread, pytest.raises(UserError), tinyray.nursery():
        beside = thread.submit(run.remote, board.pause, "task").result()
        raise UserError
    after = run.remote(board.pause, "task")
    board.resume("task")
    assert fetch([before, beside, after]) == [None] * 3


@pytest.mark.portable
def test_an_inner_failure_can_be_caught_and_spares_the_outer_nursery(session, board):
    with tinyray.nursery():
        outer = run.remote(board.pause, "outer")
        with pytest.raises(UserError), tinyray.nursery():
            fail.remote()
        board.resume("outer")
    assert fetch(outer) is None


@pytest.mark.portable
def test_an_outer_timeout_aborts_the_inner_nursery(session):
    with pytest.raises(TimeoutError), tinyray.nursery(timeout=0.2), tinyray.nursery():
        inner = echo.options(num_cpus=3).remote()
    assert isinstance(error_of(inner), TaskCancelledError)


@pytest.mark.portable
def test_a_nursery_works_inside_a_task_and_inside_an_actor(session, board):
    child = finish_slowly(board)

    def supervise():
        finished = board.count("finished")
        with tinyray.nursery():
            run.remote(child)
        try:
            with tinyray.nursery():
                fail.remote()
        except UserError:
            return board.count("finished") - finished

    # The task holds every CPU, so it has to lend them while its nursery waits.
    assert fetch(run.options(num_cpus=2).remote(supervise)) == 1
    assert fetch(Puppet.remote().run.remote(supervise)) == 1


@pytest.mark.parametrize("library", [asyncio, trio])
@pytest.mark.portable
def test_async_with_waits_without_blocking_the_loop_and_owns_only_its_own_task(session, board, library):
    refs = {}

    async def owner():
        async with tinyray.nursery(timeout=15):
            refs["owned"] = run.remote(board.pause, "owned")
            while "foreign" not in refs:
                await library.sleep(0.005)
        refs["finished"] = tinyray.wait([refs["owned"], refs["foreign"]], num_returns=2, timeout=0)[0]

    async def neighbour():
        while not board.count("owned"):
            await library.sleep(0.005)
        refs["foreign"] = run.remote(board.pause, "foreign")
        await library.sleep(0.05)
        board.resume("owned")

    async def main():
        if library is asyncio:
            await asyncio.gather(owner(), neighbour())
            return
        async with trio.open_nursery() as tasks:
            tasks.start_soon(owner)
            tasks.start_soon(neighbour)

    trio.run(main) if library is trio else asyncio.run(main())
    assert refs["finished"] == [refs["owned"]]


@pytest.mark.portable
def test_a_bad_timeout_is_named(session):
    with pytest.raises(ValueError, match="timeout"), tinyray.nursery(timeout=-1):
        pass
