import asyncio
import concurrent.futures
import sys

import pytest
import trio

import tinyray
from tests.support import PATIENCE, UserError, echo, fail, run


@pytest.mark.parametrize("library", [pytest.param(asyncio, marks=pytest.mark.portable), trio])
def test_await_gives_the_value_or_raises_the_error(session, library):
    async def main():
        ref = echo.remote(1)
        assert [await ref, await ref, await tinyray.put(2)] == [1, 1, 2]
        with pytest.raises(UserError):
            await fail.remote()

    trio.run(main) if library is trio else asyncio.run(main())


@pytest.mark.portable
def test_one_asyncio_waiter_giving_up_leaves_the_others_and_the_task_alone(session, board):
    async def value_of(ref):
        return await ref

    async def main():
        ref = run.remote(lambda: board.pause("task") or "done")
        patient = asyncio.create_task(value_of(ref))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ref, 0.05)
        board.resume("task")
        return await asyncio.wait_for(asyncio.gather(patient, ref), PATIENCE)

    assert asyncio.run(main()) == ["done", "done"]


async def test_one_trio_waiter_giving_up_leaves_the_others_and_the_task_alone(session, board):
    ref, values = run.remote(lambda: board.pause("task") or "done"), []

    async def collect():
        values.append(await ref)

    with trio.fail_after(PATIENCE):
        async with trio.open_nursery() as waiters:
            waiters.start_soon(collect)
            with trio.move_on_after(0.05) as impatient:
                await ref
            board.resume("task")
    assert impatient.cancelled_caught
    assert values == ["done"]


@pytest.mark.portable
def test_a_ref_outlives_the_loop_that_waited_for_it(session, board):
    ref = run.remote(lambda: board.pause("task") or "done")

    async def wait_for(seconds):
        return await asyncio.wait_for(ref, seconds)

    with pytest.raises(TimeoutError):
        asyncio.run(wait_for(0.05))
    board.resume("task")
    assert asyncio.run(wait_for(PATIENCE)) == "done"


@pytest.mark.portable
def test_future_is_a_standard_future(session, board):
    future = run.remote(lambda: board.pause("task") or "done").future()
    assert isinstance(future, concurrent.futures.Future)
    assert not future.done()
    board.resume("task")
    assert future.result(PATIENCE) == "done"
    assert isinstance(fail.remote().future().exception(PATIENCE), UserError)


@pytest.mark.portable
def test_a_future_can_be_wrapped_for_asyncio(session):
    async def main():
        return await asyncio.wait_for(asyncio.wrap_future(echo.remote(1).future()), PATIENCE)

    assert asyncio.run(main()) == 1


def test_a_futures_callback_may_submit_and_may_raise(session, board):
    followed = concurrent.futures.Future()
    future = run.remote(board.pause, "task").future()
    future.add_done_callback(lambda _: 1 / 0)
    future.add_done_callback(lambda _: followed.set_result(echo.remote(2)))
    board.resume("task")
    assert tinyray.get(followed.result(PATIENCE), timeout=PATIENCE) == 2


def test_a_callback_that_exits_leaves_later_futures_working(session, board):
    first = run.remote(board.pause, "first").future()
    first.add_done_callback(lambda _: sys.exit(0))
    board.resume("first")
    assert first.result(PATIENCE) is None
    assert echo.remote(2).future().result(PATIENCE) == 2
