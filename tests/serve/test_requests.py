"""What a client sees. One cluster serves the whole module."""

import asyncio
import collections
import dataclasses
import datetime
import enum
import os
import socket
import sys
import threading
import uuid

import numpy
import pydantic
import pytest
from starlette.responses import JSONResponse, StreamingResponse

import tinyray
from tests.serve import web
from tests.support import LARGE, PATIENCE, UserError, fetch, is_running, run, wait_until
from tinyray import serve
from tinyray.exceptions import ActorDiedError

MAX_BODY = 2 * LARGE


class Colour(enum.Enum):
    RED = "red"


class Label(pydantic.BaseModel):
    on: datetime.date


@dataclasses.dataclass
class Scores:
    values: object


RICH = [
    Label(on=datetime.date(2020, 1, 2)),
    Scores(numpy.array([1, 2])),
    {uuid.UUID(int=1): {Colour.RED}},
    collections.ChainMap({"a": numpy.float32(0.5)}),
]


@pytest.fixture(scope="module", autouse=True)
def port():
    @serve.deployment
    class Kinds:
        async def __call__(self, request):
            kind = request.url.path.removeprefix("/kinds/")
            if kind == "raise":
                raise UserError("a secret")
            if kind == "actor-error":
                raise ActorDiedError("some other actor")
            return {
                "text": "café",
                "bytes": await request.body(),
                "json": {"query": dict(request.query_params), "header": request.headers.get("x-note")},
                "response": JSONResponse([request.method], 201, {"x-made": "here"}),
                "stream": StreamingResponse(iter(["a", "b"])),
                "none": None,
                "odd": object(),
                "rich": RICH,
                "pid": os.getpid(),
            }[kind]

        def add(self, a, b=0):
            return a + b

        async def fail(self, error):
            raise error

    with tinyray.init(num_cpus=2):
        port = web.start(max_body_bytes=MAX_BODY)
        serve.run(Kinds.bind(), name="kinds", route_prefix="/kinds")
        yield port


@pytest.fixture(autouse=True)
def only_the_shared_application():
    yield
    for name in serve.status().applications.keys() - {"kinds"}:
        serve.delete(name)


@pytest.fixture
def no_leaked_process():
    """Replicas of the shared cluster outlive a test."""


def test_what_a_handler_may_return(port):
    with web.client(port) as http:
        text = http.get("/kinds/text")
        assert (text.text, text.headers["content-type"]) == ("café", "text/plain; charset=utf-8")
        data = http.get("/kinds/json?a=%C3%A9", headers={"x-note": "hi"})
        assert data.text == '{"query":{"a":"\\u00e9"},"header":"hi"}'  # as compact as Ray Serve's
        assert data.headers["content-type"] == "application/json"
        made = http.patch("/kinds/response")
        assert (made.status_code, made.json(), made.headers["x-made"]) == (201, ["PATCH"], "here")
        rich = [{"on": "2020-01-02"}, {"values": [1, 2]}, {str(uuid.UUID(int=1)): ["red"]}, {"a": 0.5}]
        assert http.get("/kinds/rich").json() == rich
        assert http.get("/kinds/stream").text == "ab"
        assert http.get("/kinds/none").raise_for_status().content == b""
        assert http.head("/kinds/text").headers["content-length"] == "5"
        assert http.get("/-/healthz").status_code == 200


@pytest.mark.parametrize("size", [0, 10, MAX_BODY])
def test_bodies_arrive_whole(port, size):
    body = os.urandom(size)
    assert web.request(port, "/kinds/bytes", "POST", content=body).content == body
    assert web.request(port, "/kinds/bytes", "POST", content=iter([body[:5], body[5:]])).content == body


@pytest.mark.parametrize(
    "body", [b"content-length: 2\r\n\r\nhi", b"transfer-encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"]
)
def test_a_post_that_offers_an_upgrade_keeps_its_body_and_its_connection(port, body):
    with socket.create_connection(("127.0.0.1", port), PATIENCE) as connection:
        for _ in range(2):
            connection.sendall(
                b"POST /kinds/bytes HTTP/1.1\r\nconnection: Upgrade\r\nupgrade: h2c\r\n" + body
            )
            assert web.read_until(connection, b"\r\n\r\nhi").startswith(b"HTTP/1.1 200")


def test_too_large_a_body_gets_413(port):
    body = bytes(MAX_BODY + 1)
    assert web.request(port, "/kinds/bytes", "POST", content=body).status_code == 413
    assert web.request(port, "/kinds/bytes", "POST", content=iter([body])).status_code == 413


@pytest.mark.parametrize("kind", ["raise", "actor-error", "odd"])
def test_an_exception_gets_500_and_only_the_log_has_its_traceback(port, kind, capfd):
    pid = web.request(port, "/kinds/pid").json()
    response = web.request(port, f"/kinds/{kind}")
    assert (response.status_code, response.text) == (500, "Internal Server Error")
    wait_until(lambda: "Traceback" in capfd.readouterr().err)
    assert web.request(port, "/kinds/pid").json() == pid


@pytest.mark.parametrize("head", [b"\x00garbage\r\n\r\n", b"GET / HTTP/1.1\r\nx: " + b"a" * 70_000])
def test_a_bad_or_endless_head_gets_400(port, head):
    with socket.create_connection(("127.0.0.1", port), PATIENCE) as connection:
        connection.sendall(head)
        assert connection.recv(100).startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize(
    ("limit", "sent", "answer"),
    [
        ("_server._HEAD_SECONDS", b"", b""),
        (
            "_proxy._BODY_SECONDS",
            b"POST /kinds/bytes HTTP/1.1\r\ncontent-length: 2\r\n\r\na",
            b"HTTP/1.1 408",
        ),
        ("_proxy._BODIES_HELD", b"POST /kinds/bytes HTTP/1.1\r\ncontent-length: 1\r\n\r\na", b"HTTP/1.1 503"),
    ],
)
def test_slow_clients_and_held_bodies_are_bounded(port, limit, sent, answer):
    def swap(_, value):
        module, name = f"tinyray.serve.{limit}".rsplit(".", 1)
        earlier = getattr(sys.modules[module], name)
        setattr(sys.modules[module], name, value)
        return earlier

    proxy = tinyray.get_actor(f"proxy/{tinyray.get_runtime_context().get_node_id()}", "serve")
    usual = fetch(proxy.__ray_call__.remote(swap, 0))
    try:
        with socket.create_connection(("127.0.0.1", port), PATIENCE) as connection:
            connection.sendall(sent)
            assert connection.recv(12) == answer
    finally:
        fetch(proxy.__ray_call__.remote(swap, usual))
    assert fetch(proxy.__ray_call__.remote(lambda proxy: proxy._held_bytes)) == 0


def test_the_longest_prefix_wins_and_others_get_404(port):
    assert [web.request(port, path).status_code for path in ("/", "/kindsx")] == [404, 404]
    serve.run(serve.deployment(lambda request: "inner").bind(), name="inner", route_prefix="/kinds/text/in")
    texts = [web.request(port, path).text for path in ("/kinds/text", "/kinds/text/in", "/kinds/text/in/x")]
    assert texts == ["café", "inner", "inner"]
    with pytest.raises(ValueError, match="'inner' has the route '/kinds/text/in'"):
        serve.run(web.Steered.bind("rival"), route_prefix="/kinds/text/in")


def test_overload_gets_503_and_what_was_queued_is_served(port, board):
    handle = serve.run(web.Steered.options(max_ongoing_requests=2, max_queued_requests=1).bind("a", board))
    calls = [web.in_background(web.request, port, "/pause/held") for _ in range(5)]
    wait_until(lambda: sum(call.done() for call in calls) == 2 and board.count("held") == 2)
    refused = [call.result() for call in calls if call.done()]
    assert all(r.status_code == 503 and "max_queued_requests is 1" in r.text for r in refused)
    responses = [handle.remote(None) for _ in range(4)]  # a handle has a queue of its own
    with pytest.raises(serve.BackPressureError):
        responses[-1].result(timeout_s=PATIENCE)
    assert board.count("held") == 2
    board.resume("held")
    assert sorted(call.result().status_code for call in calls) == [200, 200, 200, 503, 503]


def test_requests_avoid_a_busy_replica_whoever_made_it_busy(port, board):
    class Busy(web.Steered.func_or_class):
        def hold(self):
            board.pause("by handle")

    handle = serve.run(serve.deployment(Busy, num_replicas=2, max_ongoing_requests=1).bind("a", board))
    assert {web.request(port).json()["pid"] for _ in range(4)} == web.healthy_pids()
    for name, begin in (
        ("by proxy", lambda: web.in_background(web.request, port, "/pause/by proxy")),
        ("by handle", handle.hold.remote),
    ):
        call = begin()
        busy = board.wait(name)
        assert {web.request(port).json()["pid"] for _ in range(4)} == web.healthy_pids() - {busy}
        board.resume(name)
        call.result()


def test_handles():
    handle = serve.get_app_handle("kinds")
    assert handle.add.remote(1, b=2).result() == 3
    assert handle.add.remote(tinyray.put(4)).result() == 4
    assert fetch(run.remote(lambda: handle.add.remote(5).result())) == 5

    async def awaited():
        return await handle.add.remote(6)

    assert asyncio.run(awaited()) == 6
    for error in (UserError("mine"), TimeoutError("mine"), ActorDiedError("mine")):
        with pytest.raises(type(error), match="mine"):
            handle.fail.remote(error).result(timeout_s=PATIENCE)
    with pytest.raises(AttributeError, match="absent"):
        handle.absent.remote().result()
    with pytest.raises(TypeError, match="pickle"):
        handle.add.remote(threading.Lock()).result()
    with pytest.raises(ValueError, match="no application is named 'absent'"):
        serve.get_app_handle("absent")


def test_an_update_drains_the_old_version(port, board):
    class Noting(web.Steered.func_or_class):
        def __del__(self):
            board.post("deleted")

        def name(self):
            return self.label

    noting = serve.deployment(Noting)
    handle = serve.run(noting.bind("old", board))
    assert handle.name.remote().result() == "old"
    held = web.in_background(web.request, port, "/pause/held", "POST")
    old_pid = board.wait("held")
    serve.run(noting.bind("new", board))
    assert handle.name.remote().result() == web.request(port).json()["label"] == "new"
    assert [replica.status for replica in web.replicas()] == ["DRAINING", "HEALTHY"]
    board.resume("held")
    assert held.result().json()["label"] == "old"
    assert board.wait("deleted") == old_pid
    wait_until(lambda: len(web.replicas()) == 1)
    assert not is_running(old_pid)


def test_a_version_that_fails_to_start_leaves_the_old_one_serving(port):
    def fail():
        raise UserError("no model")

    serve.run(web.Steered.bind("old"))
    pids = web.healthy_pids()
    with pytest.raises(UserError, match="no model"):
        serve.run(web.Steered.bind("new", on_start=fail))
    with pytest.raises(ActorDiedError, match="exit code 3"):
        serve.run(web.Steered.bind("new", on_start=lambda: os._exit(3)))
    with pytest.raises(TimeoutError, match=r"no node had room .*'absent'"):
        needy = web.Steered.options(ray_actor_options={"resources": {"absent": 1}}, start_timeout_s=0.1)
        serve.run(needy.bind("new"))
    assert serve.status().applications["default"].status == "RUNNING"
    assert {replica.pid for replica in web.replicas()} == pids == {web.request(port).json()["pid"]}


def test_a_traceback_names_the_deployments_file_and_line():
    with pytest.raises(ZeroDivisionError, match=r"test_requests.py.*\n.*1 / 0"):
        serve.run(serve.deployment(lambda: 1 / 0).bind(), name="bad", route_prefix=None).remote().result()


def test_a_later_run_overtakes_one_that_hangs(port, board):
    hanging = web.in_background(serve.run, web.Steered.bind("hung", on_start=lambda: board.hang("hung")))
    pid = board.wait("hung")
    assert serve.status().applications["default"].status == "DEPLOYING"
    serve.run(web.Steered.bind("later"))
    with pytest.raises(RuntimeError, match="replaced or deleted"):
        hanging.result()
    assert not is_running(pid)
    assert web.request(port).json()["label"] == "later"


def test_delete_ends_a_replica_that_will_not_drain(port, board):
    handle = serve.run(web.Steered.options(graceful_shutdown_timeout_s=0.1).bind("a", board))
    held = web.in_background(web.request, port, "/pause/held", "POST")
    pid = board.wait("held")
    serve.delete("default")
    assert not is_running(pid)
    assert held.result().status_code == 502
    assert web.request(port).status_code == 404
    with pytest.raises(ValueError, match="no application named 'default'"):
        handle.remote().result(timeout_s=PATIENCE)


def test_a_request_that_may_have_run_is_repeated_only_if_idempotent(port, board):
    serve.run(web.Steered.options(num_replicas=2).bind("a", board))
    assert web.request(port, "/crash/post", "POST").status_code == 502
    assert board.count("post") == 1
    pids = wait_until(lambda: len(pids := web.healthy_pids() - set(board.read("post"))) == 2 and pids)
    assert web.request(port, "/crash/get").status_code == 502
    assert board.count("get") == 2
    assert sum(map(is_running, pids)) == 1  # its second run was on the replacement
    assert web.request(port).status_code == 200


def test_a_replica_that_fails_its_health_check_is_replaced(port, board):
    class Sickly(web.Steered.func_or_class):
        def check_health(self):
            if os.getpid() in board.read("sick"):
                raise ActorDiedError("an actor that it relies on")

    serve.run(serve.deployment(Sickly, health_check_period_s=0.05).bind("a"))
    (pid,) = web.healthy_pids()
    board.post("sick", pid)
    wait_until(lambda: web.healthy_pids() - {pid})
    assert not is_running(pid)
    assert web.request(port).json()["pid"] != pid


@pytest.mark.parametrize("kind", ["plain", "async", "circular"])
def test_the_destructor_runs_once(board, kind):
    class Plain:
        def __init__(self):
            self.me = self if kind == "circular" else None

        def __del__(self):
            board.post("deleted")

    class Async(Plain):
        async def __del__(self):
            await asyncio.sleep(0)
            board.post("deleted")

    serve.run(serve.deployment(Async if kind == "async" else Plain).bind())
    serve.delete("default")
    assert board.count("deleted") == 1


TYPED = """
import typing
import pydantic
from fastapi import Depends, FastAPI
from tests.serve import web
from tinyray import serve

if typing.TYPE_CHECKING:
    from decimal import Decimal
    from starlette.requests import Request

def build() -> Decimal:
    api = FastAPI()
    api.get("/")(lambda: "built")
    return api

@serve.deployment
@serve.ingress(build)
class Built: ...

class Order(pydantic.BaseModel):
    count: int

def counted(order: Order) -> Decimal:
    return 2

api = FastAPI()

@serve.deployment
@serve.ingress(api)
class Routed:
    @api.post("/")
    def total(self, count: int = Depends(counted)):
        return count

@serve.deployment
class Model:
    def __init__(self, price: Decimal):
        self.price = price

    @serve.multiplexed
    async def load(self, name: str) -> Decimal:
        return len(name)

    @serve.batch
    async def add(self, prices: list[Decimal]) -> list[Decimal]:
        return [self.price + price for price in prices]

    async def __call__(self, request: Request) -> Decimal:
        return await self.add(await self.load("abc"))

port = web.start()
serve.run(Model.bind(4))
serve.run(Built.bind(), name="built", route_prefix="/built")
serve.run(Routed.bind(), name="routed", route_prefix="/routed")
total = web.request(port, "/routed/", "POST", json={"count": 1})
print(web.request(port).text, web.request(port, "/built/").text, total.text)
"""


def test_annotations_may_name_what_only_a_type_checker_imports(python):
    postponing = "" if sys.version_info >= (3, 14) else "from __future__ import annotations"
    assert '7 "built" 2' in python("-c", postponing + TYPED).succeed().stdout.splitlines()
