"""FastAPI and other ASGI apps behind `@serve.ingress`."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from typing import Annotated

import pytest
from fastapi import APIRouter, BackgroundTasks, Depends, FastAPI, HTTPException, Request, WebSocket
from pydantic import BaseModel
from starlette.websockets import WebSocketDisconnect
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.serve import web
from tests.support import PATIENCE, UserError
from tinyray import serve


class Item(BaseModel):
    name: str
    count: int = 1


def wrapped(method):
    return functools.wraps(method)(lambda self, *args: method(self, *args))


def doubled(n: int = 1):
    return 2 * n


@pytest.fixture
def no_leaked_process():
    """The shared cluster's workers outlive a test."""


def test_fastapi(served, board):
    @contextlib.asynccontextmanager
    async def lifespan(app):
        app.state.colour = "red"
        yield {"size": 3}
        board.post("ending", "lifespan")

    app, router = FastAPI(lifespan=lifespan), APIRouter()

    @app.middleware("http")
    async def stamp(request, call_next):
        response = await call_next(request)
        response.headers["x-stamp"] = "here"
        return response

    @serve.deployment
    async def reader(request):
        return request.path_params, await request.json()

    @serve.deployment
    @serve.ingress(app)
    class Shop:
        def __init__(self, name, reader):
            self.name, self.reader = name, reader

        @app.post("/items/{shelf}", status_code=201)
        def add(self, shelf: int, item: Item, n: Annotated[int, Depends(doubled)]) -> Item:
            return Item(name=f"{self.name} {item.name}", count=shelf * n)

        @wrapped
        @router.get("/state")
        async def state(self, request: Request):
            return [self.name, request.app.state.colour, request.state.size]

        @app.put("/pass/{word}")
        async def pass_on(self, request: Request):
            return await self.reader.remote(request)

        @app.get("/later")
        async def later(self, tasks: BackgroundTasks):
            tasks.add_task(web.pause, board, "background")
            tasks.add_task(board.post, "ending", "background")

        @app.get("/fail/{status}")
        async def fail(self, status: int):
            raise HTTPException(status) if status < 500 else UserError

        async def __del__(self):
            board.post("ending", "del")

    app.include_router(router, prefix="/more")
    serve.run(Shop.bind("corner", reader.bind()), route_prefix="/shop")
    with web.client(served) as http:
        added = http.post("/shop/items/5?n=2", json={"name": "tea"})
        assert (added.status_code, added.json()) == (201, {"name": "corner tea", "count": 20})
        assert added.headers["x-stamp"] == "here"
        assert http.post("/shop/items/5", json={}).status_code == 422
        assert http.get("/shop/more/state").json() == ["corner", "red", 3]
        assert http.put("/shop/pass/on", json=[1]).json() == [{"word": "on"}, [1]]
        assert [http.get(f"/shop/fail/{status}").status_code for status in (418, 500)] == [418, 500]
        assert "/shop/openapi.json" in http.get("/shop/docs").text
        parameters = http.get("/shop/openapi.json").json()["paths"]["/items/{shelf}"]["post"]["parameters"]
        assert [parameter["name"] for parameter in parameters] == ["shelf", "n"]
        assert http.get("/-/routes").json() == {"/shop": "default"}
        assert http.get("/shop/later").status_code == 200
    board.wait("background")
    deleting = web.in_background(serve.delete, "default")
    board.resume("background")
    deleting.result()
    assert board.read("ending") == ["background", "lifespan", "del"]


@pytest.mark.long
def test_a_bare_app_from_a_function_and_a_lifespan_that_fails(served):
    def build():
        async def app(scope, receive, send):
            assert scope["type"] == "http"
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body", "body": scope["root_path"].encode()})

        return app

    @contextlib.asynccontextmanager
    async def failing(_):
        raise UserError("no database")
        yield

    class Empty:
        pass

    serve.run(serve.deployment(serve.ingress(build)(Empty)).bind(), route_prefix="/bare")
    with pytest.raises(UserError, match="no database"):
        serve.run(serve.deployment(serve.ingress(FastAPI(lifespan=failing))(Empty)).bind())
    assert web.request(served, "/bare/x").text == "/bare"


def test_websockets(served, board):
    app = FastAPI()

    @serve.deployment
    @serve.ingress(app)
    class Chat:
        @app.websocket("/echo")
        async def echo(self, socket: WebSocket):
            await socket.accept()
            with contextlib.suppress(TimeoutError):  # giving up on a frame must not lose it
                await asyncio.wait_for(socket.receive_text(), 0.01)
            await socket.send_bytes(b"ready")
            try:
                while (text := await socket.receive_text()) != "fail":
                    await socket.send_text(text.upper())
                raise UserError
            except WebSocketDisconnect as parting:
                board.post("left", parting.code)

    serve.run(Chat.bind(), route_prefix="/chat")

    def opened(path):
        return connect(f"ws://127.0.0.1:{served}{path}", proxy=None)

    with opened("/chat/echo") as socket:
        assert socket.recv(PATIENCE) == b"ready"
        words = [f"word {n}" for n in range(30)]
        for word in words:
            socket.send(word)
        assert [socket.recv(PATIENCE) for _ in words] == [word.upper() for word in words]
        socket.close(4001)
    assert board.wait("left") == 4001
    with opened("/chat/echo") as socket, pytest.raises(ConnectionClosed, match="1011"):
        socket.recv(PATIENCE)
        socket.send("fail")
        socket.recv(PATIENCE)
    for path, status in (("/chat/absent", "403"), ("/absent", "404")):
        with pytest.raises(InvalidStatus, match=status), opened(path):
            pass
