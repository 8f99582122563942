import asyncio
import importlib

import pytest

import tinyray
from tests.support import UserError, echo, error_of, fail, fetch, is_pending
from tinyray.exceptions import ActorDiedError, TaskCancelledError

each_backend = pytest.mark.parametrize(
    "backend", [pytest.param("asyncio", marks=pytest.mark.portable), "trio"]
)


@pytest.fixture
def start(board, backend):
    class Waiter:
        def __init__(self):
            self.library = importlib.import_module(backend)
            self.event = self.library.Event()

        def __ray_shutdown__(self):
            board.post("exit")

        async def wait(self):
            board.post("waiting")
            try:
                await self.event.wait()
            finally:
                board.post("stopped waiting")
            return "woken"

        def wake(self):
            self.event.set()

        async def identity(self, value):
            await self.library.sleep(0)
            return value

        async def await_result_of(self, function):
            return await function()

    def start(**options):
        if backend == "trio":
            options["async_backend"] = "trio"
        return tinyray.remote(**options)(Waiter).remote() if options else tinyray.remote(Waiter).remote()

    return start


@each_backend
def test_calls_overlap_and_share_the_loop_with_plain_methods(session, board, start):
    actor = start()
    refs = [actor.wait.remote() for _ in range(200)]
    board.wait("waiting", 200)
    assert fetch(actor.identity.remote(echo.remote(1))) == 1
    actor.wake.remote()
    assert fetch(refs) == ["woken"] * 200


@each_backend
def test_max_concurrency_bounds_the_calls_under_way(session, board, start):
    actor = start(max_concurrency=2)
    refs = [actor.wait.remote() for _ in range(3)]
    board.wait("waiting", 2)
    assert is_pending(refs[2])
    assert board.count("waiting") == 2
    tinyray.kill(actor)


@each_backend
def test_a_method_can_await_refs(session, start):
    actor = start()
    assert fetch(actor.await_result_of.remote(lambda: echo.remote(1))) == 1
    assert isinstance(error_of(actor.await_result_of.remote(lambda: fail.remote())), UserError)


@each_backend
def test_an_error_in_one_call_leaves_the_others(session, board, start):
    actor = start()
    waiting = actor.wait.remote()
    board.wait("waiting")
    assert isinstance(error_of(actor.await_result_of.remote(lambda: 1 / 0)), ZeroDivisionError)
    actor.wake.remote()
    assert fetch(waiting) == "woken"


@each_backend
def test_cancel_unwinds_one_call_and_leaves_the_others(session, board, start):
    actor = start()
    cancelled, other = actor.wait.remote(), actor.wait.remote()
    board.wait("waiting", 2)
    tinyray.cancel(cancelled)
    assert isinstance(error_of(cancelled), TaskCancelledError)
    board.wait("stopped waiting")
    actor.wake.remote()
    assert fetch(other) == "woken"


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_call_cancelled_while_it_waits_for_a_slot_never_runs(session, board, start):
    actor = start(max_concurrency=1)
    running, queued = actor.wait.remote(), actor.wait.remote()
    board.wait("waiting")
    tinyray.cancel(queued)
    assert isinstance(error_of(queued), TaskCancelledError)
    tinyray.cancel(running)
    assert fetch(actor.identity.remote(1)) == 1
    assert board.count("waiting") == 1


@each_backend
def test_exit_actor_ends_the_actor(session, start):
    actor = start()
    leaving = actor.await_result_of.remote(lambda: tinyray.actor.exit_actor())
    assert isinstance(error_of(leaving), ActorDiedError)


@each_backend
def test_the_exit_hook_runs_when_the_last_handle_goes(session, board, start):
    assert fetch(start().identity.remote(1)) == 1
    board.wait("exit")


@pytest.mark.portable
def test_many_calls_can_wait_for_one_that_comes_after_them(session):
    import asyncio

    @tinyray.remote
    class Gate:
        def __init__(self):
            self.event = asyncio.Event()

        async def enter(self):
            return await self.event.wait()

        async def open(self):
            self.event.set()

    gate = Gate.remote()
    fetch(gate.__ray_ready__.remote())
    waiting = [gate.enter.remote() for _ in range(70)]
    gate.open.remote()
    assert fetch(waiting) == [True] * 70


@each_backend
def test_a_constructor_can_be_async(session, backend):
    @tinyray.remote(async_backend=backend)
    class Divider:
        async def __init__(self, divisor):
            await importlib.import_module(backend).sleep(0)
            self.quotient = 6 / divisor

        def read(self):
            return self.quotient

    assert fetch(Divider.remote(2).read.remote()) == 3
    assert error_of(Divider.remote(0).read.remote()).actor_init_failed


def test_an_actor_that_cancels_all_its_tasks_lives_on_and_answers_every_call(session, board):
    @tinyray.remote
    class Tidy:
        async def start(self):
            self.background = asyncio.create_task(asyncio.Event().wait())

        async def block(self):
            board.pause("blocked")

        async def tidy_up(self):
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
            return self.background.cancelled()

        async def echo(self, value):
            return value

    actor = Tidy.remote()
    fetch(actor.start.remote())
    actor.block.remote()
    board.wait("blocked")  # so that the next calls are read together
    refs = [actor.tidy_up.remote(), actor.echo.remote(1), actor.echo.remote(2)]
    board.resume("blocked")
    assert fetch(refs) == [True, 1, 2]
