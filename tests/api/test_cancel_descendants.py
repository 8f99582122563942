import pytest

import tinyray
from tests.support import error_of, fetch, free, is_pending, run, wait_until
from tinyray.exceptions import TaskCancelledError


@pytest.mark.parametrize(
    "force",
    [pytest.param(False, marks=pytest.mark.portable), pytest.param(True, marks=pytest.mark.processes)],
)
def test_cancel_stops_every_generation(session, board, force):
    @tinyray.remote(num_cpus=0.5)
    def generation(left):
        child = generation.remote(left - 1) if left else None
        board.pause("running")
        return child

    ref = generation.remote(2)
    board.wait("running", 3)
    wait_until(lambda: free("CPU") == 0.5)
    tinyray.cancel(ref, force=force)
    assert isinstance(error_of(ref), TaskCancelledError)
    wait_until(lambda: free("CPU") == 2)


def test_cancel_reaches_the_descendants_of_parents_that_have_ended(session, board):
    parent = run.remote(lambda: run.remote(lambda: run.remote(board.pause, "grandchild")))
    grandchild = fetch(fetch(parent))
    board.wait("grandchild")
    tinyray.cancel(parent)
    assert isinstance(error_of(grandchild), TaskCancelledError)


def test_cancel_spares_the_children_of_other_tasks_on_the_same_worker(session, board):
    parents, children = [], []
    for _ in range(4):
        parents.append(run.remote(lambda: run.options(num_cpus=0).remote(board.pause, "child")))
        children.append(fetch(parents[-1]))
    board.wait("child", 4)
    tinyray.cancel(parents[1])
    assert isinstance(error_of(children.pop(1)), TaskCancelledError)
    board.resume("child")
    assert fetch(children) == [None] * 3


@pytest.mark.portable
def test_cancel_that_is_not_recursive_spares_the_children(session, board):
    @tinyray.remote
    def parent():
        child = run.remote(lambda: (board.pause("child"), board.post("child finished")))
        board.pause("parent")
        return child

    ref = parent.remote()
    board.wait("parent")
    board.wait("child")
    tinyray.cancel(ref, recursive=False)
    assert isinstance(error_of(ref), TaskCancelledError)
    assert is_pending(run.options(num_cpus=2).remote(int))
    board.resume("child")
    board.wait("child finished")


@pytest.mark.portable
def test_cancel_of_an_async_call_reaches_the_tasks_that_it_started(session, board):
    @tinyray.remote
    class Parent:
        async def delegate(self):
            await run.options(num_cpus=2).remote(board.pause, "child")

    parent = Parent.remote()
    ref = parent.delegate.remote()
    board.wait("child")
    tinyray.cancel(ref)
    assert isinstance(error_of(ref), TaskCancelledError)
    assert fetch(run.remote(int)) == 0
