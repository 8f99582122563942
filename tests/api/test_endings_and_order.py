import asyncio
import atexit
import contextlib
import itertools
import os
import signal
import sys
import threading

import pytest

import tinyray
from tests.support import PATIENCE, Puppet, UserError, echo, error_of, fetch, run, wait_ended, wait_until
from tinyray.exceptions import ActorDiedError, TaskCancelledError

PAUSING = {"_generator_backpressure_num_objects": 2}


def count_up(board):
    try:
        yield from itertools.count()
    finally:
        board.post("closed")


@tinyray.remote
class Counter:
    def count(self, board):
        yield from count_up(board)

    def ping(self):
        return "pong"


@tinyray.remote
class AsyncCounter:
    async def count(self, board):
        with contextlib.closing(count_up(board)) as numbers:
            for number in numbers:
                yield number

    async def ping(self):
        return "pong"


@pytest.mark.parametrize("kept", [True, False])
@pytest.mark.parametrize("host", [None, Counter, AsyncCounter])
def test_leaving_a_nursery_closes_a_generator_that_back_pressure_holds(session, board, host, kept):
    actor = host and host.remote()
    with tinyray.nursery(timeout=PATIENCE):
        stream = (actor.count if actor else tinyray.remote(count_up)).options(**PAUSING).remote(board)
        assert fetch(list(itertools.islice(stream, 5))) == [0, 1, 2, 3, 4]
        if not kept:
            del stream
    board.wait("closed")
    if kept:
        assert isinstance(error_of(list(stream)[-1]), TaskCancelledError)
    assert actor is None or fetch(actor.ping.remote()) == "pong"


@pytest.mark.parametrize("host", [Counter, AsyncCounter])
def test_cancelling_a_paused_generator_frees_its_actor(session, board, host):
    actor = host.remote()
    stream = actor.count.options(**PAUSING).remote(board)
    next(stream)
    tinyray.cancel(stream)
    assert isinstance(error_of(stream.completed()), TaskCancelledError)
    assert fetch(actor.ping.remote()) == "pong"
    board.wait("closed")


@pytest.mark.long
@pytest.mark.processes
@pytest.mark.parametrize("how", ["nursery", "cancel"])
def test_a_descendant_is_reached_however_many_tasks_have_finished(cluster, board, how):
    def start_and_return():
        return [run.options(num_cpus=0).remote(board.hang, "descendant")]

    def many_finish(actor):
        kept = fetch(actor.run.remote(start_and_return))
        tinyray.get([actor.run.remote(lambda: echo.remote() and None) for _ in range(10_500)])
        board.post("finished")
        return kept

    actor = Puppet.remote()
    if how == "nursery":
        with contextlib.suppress(UserError), tinyray.nursery():
            (ref,) = many_finish(actor)
            board.wait("descendant")
            raise UserError
    else:
        parent = run.remote(many_finish, actor)
        (ref,) = tinyray.get(parent)
        board.wait("descendant")
        tinyray.cancel(parent)
    assert isinstance(error_of(ref), TaskCancelledError)


def test_a_nursery_lets_go_of_a_task_once_its_descendants_have_ended(session):
    with tinyray.nursery() as block:
        fetch([ref for (ref,) in fetch([run.remote(lambda: [echo.remote()]) for _ in range(20)])])
        wait_until(lambda: not block._nursery.ancestors)


@pytest.mark.parametrize("waiting", [40, pytest.param(12_000, marks=pytest.mark.long)])
def test_a_call_in_a_free_group_runs_whatever_waits_in_another(session, board, waiting):
    @tinyray.remote(concurrency_groups={"control": 1})
    class Gate:
        def __init__(self):
            self.opened = threading.Event()

        def enter(self, _=None):
            self.opened.wait()

        @tinyray.method(concurrency_group="control")
        def open(self):
            self.opened.set()

    gate = Gate.remote()
    fetch(gate.__ray_ready__.remote())
    calls = [gate.enter.remote() for _ in range(waiting)]
    calls.append(gate.enter.remote(run.remote(board.pause, "argument")))
    fetch(gate.open.remote())
    board.resume("argument")
    assert tinyray.get(calls, timeout=4 * PATIENCE) == [None] * (waiting + 1)


def use_cache():
    return fetch(Puppet.options(name="cache", get_if_exists=True).remote().pid.remote())


def test_get_if_exists_never_gives_an_actor_whose_last_handle_has_gone(session):
    other = Puppet.remote()
    for _ in range(4):
        assert use_cache()
        assert fetch(other.run.remote(use_cache))
        assert use_cache()


@pytest.mark.parametrize("ending", ["exit_actor", "__ray_terminate__"])
def test_get_if_exists_never_gives_an_actor_that_is_exiting(session, board, ending):
    named = Puppet.options(name="cache", get_if_exists=True)
    old = named.remote(on_exit=lambda: board.pause("hook") if ending == "exit_actor" else None)
    fetch(old.keep.remote("old"))
    if ending == "exit_actor":
        old.run.remote(tinyray.exit_actor)
        board.wait("hook")
    else:
        old.__ray_terminate__.remote()
    assert fetch(named.remote().kept.remote()) == []
    board.resume("hook")


@tinyray.remote(max_restarts=1)
class Leaver:
    def __init__(self, board):
        self.board, self.itself = board, self
        atexit.register(board.post, "atexit")

    def __del__(self):
        self.board.post("del")

    def __ray_shutdown__(self):
        self.board.post("hook")

    def start(self, how):
        class Finalized:
            def __del__(self):
                tinyray.exit_actor()

        if how == "thread":
            threading.Timer(0, tinyray.exit_actor).start()
        elif how == "signal":
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        elif how == "finalizer":
            Finalized()
        elif how == "task":
            self.task = asyncio.create_task(self._leave())
        elif how == "callback":
            asyncio.get_running_loop().call_soon(sys.exit, 0)
        return os.getpid()

    def _leave(self):
        async def leave():
            tinyray.exit_actor()

        return leave()


@pytest.mark.processes
@pytest.mark.parametrize("how", ["thread", "signal", "finalizer", "task", "callback"])
def test_an_exit_is_graceful_wherever_it_is_asked_for(session, board, how):
    actor = Leaver.options(async_backend="asyncio" if how in ("task", "callback") else None).remote(board)
    pid = fetch(actor.start.remote(how))
    if how == "signal":
        os.kill(pid, signal.SIGTERM)
    wait_ended(pid)
    error = error_of(actor.start.remote(how))
    assert isinstance(error, ActorDiedError)
    assert error.death.cause == "exited"
    assert [board.count(name) for name in ("hook", "del", "atexit")] == [1, 1, 1]


@pytest.mark.processes
@pytest.mark.parametrize("options", [PAUSING, {}])
@pytest.mark.parametrize("host", [Counter, AsyncCounter])
def test_an_endless_generator_frees_its_actor_when_its_reader_dies(session, board, host, options):
    def read_and_die():
        stream = actor.count.options(**options).remote(board)
        next(stream)
        os._exit(1)

    actor = host.remote()
    error_of(run.options(max_retries=0).remote(read_and_die))
    board.wait("closed")
    assert fetch(actor.ping.remote()) == "pong"


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_cancel_reaches_an_async_generator_that_never_awaits(session, board, backend):
    actor = AsyncCounter.options(async_backend=backend).remote()
    next(stream := actor.count.remote(board))
    tinyray.cancel(stream)
    assert isinstance(error_of(stream.completed()), TaskCancelledError)
    assert (fetch(actor.ping.remote()), board.count("closed")) == ("pong", 1)
