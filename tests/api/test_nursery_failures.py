import asyncio
import contextlib
import contextvars
import threading

import pytest
import trio

import tinyray
from tests.support import (
    PATIENCE,
    Puppet,
    UserError,
    echo,
    error_of,
    fail,
    fetch,
    hold_gil,
    is_running,
    run,
    wait_until,
)
from tinyray.exceptions import ActorDiedError, GetTimeoutError, TaskCancelledError


def endless():
    return echo.options(num_cpus=3).remote()


@pytest.mark.portable
def test_an_error_that_get_delivered_is_the_bodys_to_handle(session):
    with tinyray.nursery():
        with pytest.raises(UserError):
            fetch(fail.remote())
        ref = echo.remote(1)
    assert fetch(ref) == 1


@pytest.mark.portable
async def test_an_error_that_await_delivered_is_the_bodys_to_handle(session):
    async with tinyray.nursery():
        with pytest.raises(UserError):
            await fail.remote()
        ref = echo.remote(1)
    assert await ref == 1


@pytest.mark.portable
def test_a_failure_aborts_nothing_while_the_body_can_still_fetch_it(session):
    with tinyray.nursery():
        failed = fail.remote()
        tinyray.wait([failed])
        assert fetch(echo.remote(1)) == 1
        assert isinstance(error_of(failed), UserError)


@pytest.mark.portable
def test_a_failure_that_was_never_fetched_is_raised_when_the_body_ends(session):
    with pytest.raises(UserError, match="boom"), tinyray.nursery():
        refs = [fail.remote("boom"), endless()]
    assert isinstance(error_of(refs[1]), TaskCancelledError)


@pytest.mark.parametrize("dropped", ["before it fails", "after it fails"])
@pytest.mark.portable
def test_a_failure_whose_ref_was_dropped_wakes_a_blocked_get(session, dropped):
    outside = endless()
    with pytest.raises(UserError, match="boom"), tinyray.nursery():
        ref = fail.remote("boom")
        if dropped == "after it fails":
            tinyray.wait([ref])
        del ref
        fetch(outside)
    tinyray.cancel(outside)


def test_a_failure_in_a_descendant_that_nobody_can_fetch_is_raised(session):
    with pytest.raises(UserError, match="boom"), tinyray.nursery(timeout=PATIENCE):
        run.remote(lambda: fail.remote("boom") and None)
        endless()


@pytest.mark.portable
def test_a_failure_that_a_task_handled_is_no_failure(session):
    @tinyray.remote
    def forgiving():
        with contextlib.suppress(UserError):
            tinyray.get(fail.remote())
        return "handled"

    with tinyray.nursery():
        ref = forgiving.remote()
    assert fetch(ref) == "handled"


@pytest.mark.portable
def test_a_fetched_error_that_escapes_the_body_is_raised_once(session):
    with pytest.raises(UserError), tinyray.nursery():
        endless()
        fetch(fail.remote())


@pytest.mark.portable
def test_several_failures_are_raised_as_a_group_without_the_cancellations(session):
    with pytest.raises(ExceptionGroup) as caught, tinyray.nursery():
        refs = [fail.remote(), run.remote(lambda: 1 / 0), endless()]
        tinyray.wait(refs, num_returns=2)
    kinds = sorted(type(error.cause).__name__ for error in caught.value.exceptions)
    assert kinds == ["UserError", "ZeroDivisionError"]


@pytest.mark.processes
@pytest.mark.parametrize("trouble", ["the body raises", "Ctrl-C", "a task fails"])
def test_the_error_is_raised_only_once_all_its_work_has_stopped(session, board, trouble):
    def resist():
        board.post("running")
        hold_gil()

    expected = KeyboardInterrupt if trouble == "Ctrl-C" else UserError
    with pytest.raises(expected), tinyray.nursery():
        actor = Puppet.remote(on_exit=lambda: board.post("exit hook"))
        call = actor.run.remote(resist)
        task = run.options(num_cpus=0).remote(resist)
        run.remote(lambda: run.options(num_cpus=0).remote(resist) and None)
        board.wait("running", 3)
        if trouble != "a task fails":
            raise expected
        fail.remote()
    assert not any(map(is_running, board.read("running")))
    assert board.count("running") == 3
    assert board.count("exit hook") == 0
    assert isinstance(error_of(task), TaskCancelledError)
    assert isinstance(error_of(call), ActorDiedError | TaskCancelledError)


@pytest.mark.parametrize("blocked_in", ["get", "wait", "exit"])
@pytest.mark.portable
def test_the_timeout_aborts_the_work_wherever_the_body_is_blocked(session, blocked_in):
    with pytest.raises(TimeoutError) as caught, tinyray.nursery(timeout=0.1):
        ref = endless()
        if blocked_in == "get":
            fetch(ref)
        elif blocked_in == "wait":
            tinyray.wait([ref])
    assert not isinstance(caught.value, GetTimeoutError)
    assert isinstance(error_of(ref), TaskCancelledError)


@pytest.mark.portable
def test_a_timeout_that_was_met_does_nothing_later(session):
    with tinyray.nursery(timeout=0.1):
        pass
    ref = endless()
    with pytest.raises(GetTimeoutError):
        tinyray.get(ref, timeout=0.2)
    tinyray.cancel(ref)


@pytest.mark.parametrize("library", [asyncio, trio])
@pytest.mark.portable
def test_an_unhandled_failure_wakes_an_await(session, library):
    async def main():
        async with tinyray.nursery(timeout=PATIENCE):
            fail.remote("boom")
            await endless()

    with pytest.raises(UserError, match="boom"):
        trio.run(main) if library is trio else asyncio.run(main())


@pytest.mark.processes
async def test_cancelling_the_body_still_waits_for_its_work_to_stop(session, board):
    with trio.CancelScope() as scope:
        async with tinyray.nursery():
            ref = run.remote(board.hang, "task")
            pid = board.wait("task")
            scope.cancel()
            await ref
    assert scope.cancelled_caught
    assert not is_running(pid)


def test_an_abort_cancels_calls_on_an_outside_actor_and_never_kills_it(session, board):
    outsider = Puppet.remote()
    outsider.run.remote(board.pause, "busy")
    board.wait("busy")
    with pytest.raises(UserError), tinyray.nursery():
        queued = outsider.keep.remote("cancelled")
        raise UserError
    assert isinstance(error_of(queued), TaskCancelledError)
    board.resume("busy")
    assert fetch(outsider.kept.remote()) == []


def test_an_abort_waits_for_a_running_call_on_an_outside_actor_to_unwind(session, board):
    @tinyray.remote
    class Outsider:
        async def wait(self):
            try:
                board.post("waiting")
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0.1)
                board.post("unwound")

        async def ping(self):
            return "alive"

    outsider = Outsider.remote()
    with pytest.raises(UserError), tinyray.nursery():
        outsider.wait.remote()
        board.wait("waiting")
        raise UserError
    assert board.count("unwound") == 1
    assert fetch(outsider.ping.remote()) == "alive"


@tinyray.remote(num_cpus=0)
def numbers(count, then):
    for number in range(count):  # noqa: UP028 (Ray sends values in, which a range refuses)
        yield number
    then()


@pytest.mark.portable
@pytest.mark.parametrize("is_kept", [True, False])
def test_a_generators_error_that_nobody_fetched_fails_the_nursery(session, is_kept):
    with pytest.raises(ZeroDivisionError), tinyray.nursery():
        items = numbers.remote(2, lambda: 1 / 0)
        if not is_kept:
            del items
    if is_kept:
        assert fetch([next(items), next(items)]) == [0, 1]


@pytest.mark.portable
def test_a_generators_error_that_was_fetched_is_the_bodys_to_handle(session):
    with tinyray.nursery():
        refs = list(numbers.remote(2, lambda: 1 / 0))
        assert fetch(refs[:2]) == [0, 1]
        assert isinstance(error_of(refs[2]), ZeroDivisionError)


@pytest.mark.portable
def test_a_failure_wakes_the_body_from_a_generators_step(session):
    with pytest.raises(UserError), tinyray.nursery():
        items = numbers.options(num_cpus=3).remote(1, int)
        fail.remote()
        next(items)


@pytest.mark.portable
def test_a_generator_in_a_nursery_can_be_read_with_async_for(session):
    async def read():
        async with tinyray.nursery():
            return [await ref async for ref in numbers.remote(3, int)]

    assert asyncio.run(read()) == [0, 1, 2]


@pytest.mark.parametrize("how", ["get", "wait", "await"])
def test_a_wait_that_outlives_the_block_goes_on_when_the_nursery_fails(session, board, how):
    async def awaited():
        return await outside

    def wait():
        if how == "await":
            outcomes.append(asyncio.run(awaited()))
        else:
            outcomes.append(fetch(outside if how == "get" else tinyray.wait([outside])[0][0]))

    outcomes, outside = [], run.remote(lambda: board.pause("outside") or "late")
    with pytest.raises(UserError), tinyray.nursery() as block:
        thread = threading.Thread(target=contextvars.copy_context().run, args=(wait,))
        thread.start()
        wait_until(lambda: block._nursery.sleepers)
        fail.remote()
    board.resume("outside")
    thread.join(PATIENCE)
    assert outcomes == ["late"]
