"""Responses that leave piece by piece, and clients that leave."""

import asyncio
import gc
import os
import signal

import httpx
import pytest
from fastapi import FastAPI
from starlette.background import BackgroundTask
from starlette.responses import Response, StreamingResponse

import tinyray
from tests.serve import web
from tests.support import LARGE, UserError, fetch, wait_until
from tinyray import serve

PIECE = bytes(32 << 10)


@pytest.fixture
def no_leaked_process():
    """The shared cluster's workers outlive a test."""


def deploy(handler, **options):
    return serve.run(serve.deployment(handler, **options).bind())


def test_each_piece_leaves_as_it_is_made(served, board):
    def plain(name):
        yield "first"
        yield {"second": 2}
        board.pause(name)
        yield "last"

    async def blocking(name):
        for piece in plain(name):  # which blocks the loop
            yield piece

    def handler(request):
        name = request.url.path[1:]
        if name == "response":
            return StreamingResponse(map(str, plain(name)))
        return plain(name) if name == "plain" else blocking(name)

    deploy(handler)
    for name in ("plain", "blocking", "response"):
        with web.begin(served, f"/{name}") as client:
            assert b"first" in web.read_until(client, b"second")
            board.resume(name)
            assert b"last" in web.read_until(client, b"0\r\n\r\n")


@pytest.mark.long
def test_an_error_is_a_500_before_the_first_piece_and_a_cut_connection_after_it(served, board):
    def handler(request):
        if request.url.path != "/early":
            yield "first"
            board.post("ran")
        if request.url.path == "/crash":
            board.pause("seen")
            os._exit(1)
        raise UserError

    deploy(handler, num_replicas=2)
    assert web.request(served, "/early").status_code == 500
    with pytest.raises(httpx.RemoteProtocolError):
        web.request(served, "/late")
    with web.begin(served, "/crash") as client:
        web.read_until(client, b"first\r\n")
        board.resume("seen")
        assert client.recv(100) == b""
    assert board.count("ran") == 2  # a response that has begun is not repeated


def test_a_slow_client_slows_the_producer_and_one_that_leaves_closes_it(served, board):
    class Endless:
        made = 0

        async def __call__(self):
            try:
                while True:
                    self.made += len(PIECE)
                    yield PIECE
            finally:
                board.post("closed")

        async def count(self):
            return self.made

    handle = deploy(Endless)
    with web.begin(served, "/") as client:
        counts = [0]

        def has_stalled():
            counts.append(handle.count.remote().result())
            return counts[-1] and counts[-20:] == [counts[-1]] * 20

        wait_until(has_stalled)
        assert counts[-1] < 32 * LARGE  # the kernel's buffers hold some megabytes
        read = 0
        while read < counts[-1] + LARGE:
            read += len(client.recv(LARGE))
    board.wait("closed")


@pytest.mark.parametrize("front", ["handler", "fastapi"])
def test_a_client_that_leaves_closes_the_generator_of_a_streaming_response(served, board, tmp_path, front):
    def plain(name):
        try:
            yield "first"
            if name == "paused":
                board.pause(name)
            while True:
                yield PIECE
        finally:
            board.post(f"{name}.closed")

    async def awaiting(name):
        try:
            yield "first"
            while True:
                yield PIECE
        finally:
            board.post(f"{name}.closed")

    def respond(name: str):
        return StreamingResponse(awaiting(name) if name == "async" else plain(name))

    class Streams:
        def __init__(self):
            gc.disable()  # a collection would close the generator too, but at no certain time

        def __call__(self, request):
            return respond(request.url.path[1:])

    def is_cancelled():
        return any("/paused CANCELLED" in log.read_text() for log in logs.iterdir())

    app = FastAPI()
    app.get("/{name}")(respond)
    (logs := tmp_path / "logs").mkdir()
    handler = Streams if front == "handler" else serve.ingress(app)(Streams)
    deploy(handler, max_ongoing_requests=1, logging_config={"logs_dir": logs})
    for name in ("async", "plain", "paused"):
        with web.begin(served, f"/{name}") as client:
            web.read_until(client, b"first")
            if name == "paused":
                board.wait(name)
        if name == "paused":
            wait_until(is_cancelled)
            board.resume(name)
        board.wait(f"{name}.closed")


def test_a_client_that_leaves_cancels_its_request_and_the_calls_that_it_made(served, board):
    @serve.deployment
    async def inner(name):
        await web.hang(board, name)

    @serve.deployment(max_ongoing_requests=1)
    class Outer:
        def __init__(self, inner):
            self.inner = inner

        async def __call__(self, request):
            name = request.url.path[1:]
            board.post("ran", name)
            if name == "task":
                await tinyray.remote(lambda: web.block_until_cancelled(board, name)).remote()
            elif name == "stream":
                return self.pieces()
            elif name:
                try:
                    await self.inner.remote(name)
                except asyncio.CancelledError:  # and not the error of a call that was cancelled first
                    board.post("swallowed")
            return None

        async def pieces(self):
            yield "first"
            await self.inner.remote("stream")

    def queued():
        proxy = tinyray.get_actor(f"proxy/{tinyray.get_runtime_context().get_node_id()}", "serve")
        return fetch(proxy.__ray_call__.remote(lambda proxy: len(proxy._routers["default"]._queue)))

    serve.run(Outer.bind(inner.bind()))
    for name, body in (("plain", b""), ("large", bytes(LARGE)), ("stream", b""), ("task", b"")):
        with web.begin(served, f"/{name}", "POST", body):
            board.wait(name)
            with web.begin(served, "/queued"):
                wait_until(queued)
            wait_until(lambda: not queued())
        board.wait(f"{name}.cancelled")
    assert web.request(served).status_code == 200
    assert board.count("swallowed") == 2
    assert "queued" not in board.read("ran")


def test_a_background_task_runs_after_the_response_even_if_the_client_then_leaves(served, board):
    async def later():
        board.pause("later")  # which blocks the loop
        await asyncio.sleep(0.05)  # for a cancellation to land, if one came
        board.post("done")

    deploy(lambda: Response("sent", background=BackgroundTask(later)))
    assert web.request(served).text == "sent"
    board.resume("later")
    board.wait("done")


@pytest.mark.long
def test_a_proxy_that_dies_takes_its_requests_with_it(served, board):
    async def handler():
        await web.hang(board, "polling")

    deploy(handler)
    ((node_id, proxy),) = serve.status().proxies.items()
    with web.begin(served, "/"):
        board.wait("polling")
        os.kill(proxy.pid, signal.SIGKILL)
        board.wait("polling.cancelled")
    wait_until(lambda: serve.status().proxies[node_id].pid not in (None, proxy.pid))
    assert web.port_of(node_id) == served
