import asyncio
import os

import pytest

import tinyray
from tests.support import LARGE, PATIENCE, UserError, echo, error_of, fetch, wait_until
from tinyray.exceptions import ActorDiedError, TaskCancelledError


@tinyray.remote
def count(limit, after=lambda number: None):
    for number in range(limit):
        yield number
        after(number)


@tinyray.remote
class Counter:
    def count(self, limit):
        yield from (number for number in range(limit))  # Ray sends values in, which a range refuses


@tinyray.remote
class AsyncCounter:
    async def count(self, limit, linger=0):
        for number in range(limit):
            yield number
        await asyncio.sleep(linger)


def values(generator):
    return [fetch(ref) for ref in generator]


@pytest.mark.portable
def test_tasks_and_actors_stream(session):
    assert values(count.remote(3)) == [0, 1, 2]
    assert values(count.remote(0)) == []
    assert values(Counter.remote().count.remote(3)) == [0, 1, 2]
    assert values(AsyncCounter.remote().count.remote(3)) == [0, 1, 2]


@pytest.mark.portable
def test_an_item_arrives_while_the_task_runs(session, board):
    generator = count.remote(2, lambda number: board.pause(f"after {number}"))
    assert fetch(next(generator)) == 0
    assert not generator.next_ready()
    assert tinyray.wait([generator], timeout=0.05) == ([], [generator])
    board.resume("after 0")
    assert tinyray.wait([generator], timeout=PATIENCE) == ([generator], [])
    assert fetch(next(generator)) == 1
    assert not generator.is_finished()
    board.resume("after 1")
    assert fetch(generator.completed()) is None
    assert list(generator) == []
    assert generator.is_finished()


@pytest.mark.portable
def test_items_can_be_large_or_hold_refs_and_be_passed_on(session):
    @tinyray.remote
    def mixed():
        yield bytes(LARGE)
        yield [tinyray.put("inner")]

    large, nested = mixed.remote()
    assert fetch(echo.remote(large)) == bytes(LARGE)
    assert fetch(fetch(nested)[0]) == "inner"


@pytest.mark.portable
def test_an_error_is_the_last_item(session):
    def explode(number):
        raise UserError("boom")

    first, last = count.remote(5, explode)
    assert fetch(first) == 0
    assert isinstance(error_of(last), UserError)


def test_completed_holds_the_error_too(session):
    assert isinstance(error_of(count.remote(5, lambda number: 1 / 0).completed()), ZeroDivisionError)


@pytest.mark.processes
@pytest.mark.portable
def test_a_retry_does_not_repeat_items(session, board):
    def crash_once(number):
        if number == 1 and not board.count("crashed"):
            board.post("crashed")
            os._exit(1)

    assert values(count.remote(4, crash_once)) == [0, 1, 2, 3]


@pytest.mark.portable
def test_back_pressure_keeps_the_task_near_its_reader(session, board):
    generator = count.options(_generator_backpressure_num_objects=2).remote(
        50, lambda n: board.post("went on", n + 1)
    )
    for taken, ref in enumerate(generator, 1):
        assert fetch(ref) == taken - 1
        assert board.count("went on") <= taken + 1
    assert board.count("went on") == 50


@pytest.mark.portable
def test_a_dropped_generator_no_longer_holds_its_task_back(session, board):
    generator = count.options(_generator_backpressure_num_objects=1).remote(
        5, lambda n: board.post("went on", n + 1)
    )
    next(generator)
    del generator
    wait_until(lambda: board.count("went on") == 5)


@pytest.mark.portable
def test_cancel_ends_a_generator(session, board):
    running = count.remote(2, lambda _: board.pause("paused"))
    waiting = AsyncCounter.remote().count.remote(1, linger=300)
    for generator in (running, waiting):
        assert fetch(next(generator)) == 0
        tinyray.cancel(generator)
        assert isinstance(error_of(next(generator)), TaskCancelledError)


@pytest.mark.processes
@pytest.mark.portable
def test_a_killed_actor_ends_its_generator(session):
    actor = AsyncCounter.remote()
    generator = actor.count.remote(1, linger=300)
    next(generator)
    tinyray.kill(actor)
    assert isinstance(error_of(next(generator)), ActorDiedError)


@pytest.mark.portable
def test_async_for(session):
    async def read():
        actor = AsyncCounter.remote()
        generator = actor.count.options(_generator_backpressure_num_objects=None).remote(3)
        return [await ref async for ref in generator]

    assert asyncio.run(read()) == [0, 1, 2]


@pytest.mark.portable
def test_other_numbers_of_returns(session):
    assert fetch(count.options(num_returns=2).remote(2)) == [0, 1]
    assert values(fetch(count.options(num_returns="dynamic").remote(3))) == [0, 1, 2]


@pytest.mark.portable
def test_a_generator_cannot_be_passed_on(session):
    with pytest.raises(TypeError):
        echo.remote(count.remote(1))
