"""Deployments that call one another, and what can be done with a response."""

import asyncio
import collections
import dataclasses
import gc
import types

import pytest

import tinyray
from tests.serve import web
from tests.support import LARGE, PATIENCE, UserError, fetch, is_pending, wait_until
from tinyray import serve
from tinyray.serve._dispatcher import Dispatcher
from tinyray.serve.exceptions import RayServeException, RequestCancelledError

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Parts:
    part: object


@pytest.fixture
def no_leaked_process():
    """The shared cluster's workers outlive a test."""


@serve.deployment(max_ongoing_requests=1)
class Doer:
    """It does whatever it is given."""

    def __init__(self, *held, on_start=None):
        self.held = held
        if on_start:
            on_start(self)

    def __call__(self, function, *args, **kwargs):
        return function(self, *args, **kwargs)

    def echo(self, value):
        return value

    def options(self):
        return "its own"


def result(response):
    return response.result(timeout_s=PATIENCE)


def name_of(handle):
    return result(handle.remote(lambda _: serve.get_replica_context().deployment))


@pytest.fixture(params=["cluster", "local"])
def run(request):
    if request.param == "cluster":
        request.getfixturevalue("served")
    return lambda app: serve.run(app, _local_testing_mode=request.param == "local")


def test_bound_applications_arrive_as_handles_at_any_depth(run):
    shared = Doer.options(name="shared").bind()
    nested = [{"deep": Pair(shared, {Doer.bind(shared)})}, Parts(types.SimpleNamespace(inner=shared))]

    def names(doer):
        ((deep, parts),) = doer.held
        return [name_of(handle) for handle in (deep["deep"].left, *deep["deep"].right, parts.part.inner)]

    handle = run(Doer.bind(nested))
    assert result(handle.remote(names)) == ["shared", "Doer", "shared"]
    assert name_of(handle) == handle.deployment_name == "Doer_1"
    assert nested[1].part.inner is shared


def test_a_response_is_an_argument_and_so_is_its_error(run):
    def fail(_):
        raise UserError("upstream")

    handle = run(Doer.bind())
    assert result(handle.echo.remote(value=handle.echo.remote(handle.echo.remote(bytes(LARGE))))) == bytes(
        LARGE
    )
    with pytest.raises(UserError, match="upstream"):
        result(handle.echo.remote(handle.remote(fail)))
    assert result(handle.options(method_name="echo").remote(1)) == 1
    assert result(handle.options.remote()) == "its own"
    assert result(handle.__call__.remote(lambda _: 2)) == 2


def test_a_cancel_reaches_queued_calls_running_ones_and_those_that_they_made(run, board):
    handle = run(Doer.bind(Doer.bind()))
    running = handle.remote(lambda doer: doer.held[0].remote(lambda _: web.hang(board, "inner")).result())
    queued = handle.remote(lambda _: board.post("queued"))
    board.wait("inner")
    queued.cancel()
    running.cancel()
    board.wait("inner.cancelled")
    for response in (running, queued):
        with pytest.raises(RequestCancelledError):
            result(response)
        assert response.cancelled()
    with pytest.raises(RequestCancelledError):
        asyncio.run(asyncio.wait_for(running, PATIENCE))
    assert result(handle.echo.remote(1)) == 1
    assert not board.count("queued")


def test_streams(run, board):
    def plain(_):
        yield 1
        board.pause("between")
        yield 2
        raise UserError

    async def endless(_):
        try:
            while True:
                yield "more"
        finally:
            board.post("closed")

    async def read(items):
        return [item async for item in items]

    handle = run(Doer.bind())
    streaming = handle.options(stream=True)
    items = streaming.remote(plain)
    assert next(items) == 1
    board.resume("between")
    assert next(items) == 2
    with pytest.raises(UserError):
        next(items)
    assert asyncio.run(read(streaming.remote(lambda _: (n for n in range(100))))) == list(range(100))

    items = streaming.remote(endless)
    assert next(items) == "more"
    items.cancel()
    board.wait("closed")
    with pytest.raises(RequestCancelledError):
        next(items)
    assert next(streaming.remote(endless)) == "more"  # and it is dropped
    gc.collect()
    board.wait("closed", 2)
    streaming.remote(lambda _: (board.post("unread", n) for n in range(100)))
    assert board.wait("unread", 100) == 99

    with pytest.raises(TypeError, match="needs a generator"):
        next(streaming.echo.remote(1))
    with pytest.raises(TypeError, match=r"options\(stream=True\)"):
        result(handle.remote(plain))


def test_a_slow_reader_slows_the_generator(served, board):
    handle = serve.run(Doer.bind())
    items = handle.options(stream=True).remote(lambda _: (board.post("made", n) for n in range(10_000)))
    next(items)
    assert is_pending(items._to_object_ref_gen_sync().completed())
    assert board.count("made") < 40


def test_arguments_are_captured_at_the_call(served, board):
    handle = serve.run(Doer.bind())
    handle.remote(lambda _: board.pause("busy"))
    value = [1]
    queued = handle.echo.remote(value)
    value.append(2)
    board.resume("busy")
    assert result(queued) == [1]
    with pytest.raises((TypeError, RayServeException), match="outside any list or dict"):
        result(handle.echo.remote([queued]))


def test_a_response_gives_its_ref_before_it_is_ready(served, board):
    handle = serve.run(Doer.bind())
    response = handle.remote(lambda _: board.pause("held") or "done")
    ref = response._to_object_ref_sync(PATIENCE)
    assert asyncio.run(response._to_object_ref()) == ref
    assert not tinyray.wait([ref], timeout=0)[0]
    board.resume("held")
    assert fetch(ref) == "done"


def test_the_first_calls_of_a_process_keep_their_order(served):
    handle = serve.run(Doer.bind([]))
    for number in range(10):
        Dispatcher.dismiss()
        responses = [handle.remote(lambda doer, n: doer.held[0].append(n), 5 * number + i) for i in range(5)]
        list(map(result, responses))
    assert result(handle.remote(lambda doer: doer.held[0])) == list(range(50))


@pytest.mark.long
def test_an_application_updates_and_rolls_back_as_one(served, board):
    def app(label, on_start=None):
        def greet(front):  # the inner deployment must be reachable before the version serves
            assert result(front.held[1].remote(lambda inner: inner.held[0])) == label
            if label == "old":  # and from a task, where no other version serves
                assert fetch(tinyray.remote(name_of).remote(front.held[1])) == "Doer"

        return Doer.options(name="front").bind(label, Doer.bind(label, on_start=on_start), on_start=greet)

    def labels(front, wait=False):
        if wait:
            board.pause("held")
        return front.held[0], result(serve.get_deployment_handle("Doer").remote(lambda inner: inner.held[0]))

    def fail(_):
        raise UserError("no model")

    handle = serve.run(app("old"))
    with pytest.raises(UserError, match="no model") as failure:
        serve.run(app("bad", fail))
    assert isinstance(failure.value, RuntimeError)
    held = handle.remote(labels, wait=True)
    board.wait("held")
    serve.run(app("new"))
    assert result(handle.remote(labels)) == ("new", "new")
    assert result(serve.get_deployment_handle("Doer", "default").remote(lambda inner: inner.held[0])) == "new"
    board.resume("held")
    assert result(held) == ("old", "old")
    wait_until(lambda: len(web.replicas()) == 2)
    deployments = serve.status().applications["default"].deployments
    assert {name: (each.status.value, each.replica_states) for name, each in deployments.items()} == {
        name: ("HEALTHY", {"RUNNING": 1}) for name in ("front", "Doer")
    }
    with pytest.raises(KeyError, match="no deployment 'absent'"):
        serve.get_deployment_handle("absent", "default")
