"""An application that tests can steer, and real HTTP clients for it."""

import asyncio
import json
import os
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx

import tinyray
from tests.support import PATIENCE, wait_until
from tinyray import serve

QUICK_SCALING = {
    "upscale_delay_s": 0,
    "downscale_delay_s": 0,
    "look_back_period_s": 0.1,
    "target_ongoing_requests": 1,
}
_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading them is most of a client's cost


@serve.deployment
class Steered:
    """`/pause/NAME` and `/crash/NAME` post to the board. `/stick/NAME` pauses only in its first run."""

    def __init__(self, label, board=None, on_start=None):
        self.label, self.board = label, board
        if on_start:
            on_start()

    def __call__(self, request):
        action, _, name = request.url.path.strip("/").partition("/")
        if action == "pause" or (action == "stick" and not self.board.count(name)):
            self.board.pause(name)
        elif action == "crash":
            self.board.post(name)
            os._exit(1)
        return {"label": self.label, "pid": os.getpid()}


def client(port, timeout=4 * PATIENCE):
    url = f"http://127.0.0.1:{port}"
    return httpx.Client(base_url=url, timeout=timeout, trust_env=False, verify=_NO_CERTIFICATES)


def request(port, path="/", method="GET", **options):
    with client(port) as http:
        return http.request(method, path, **options)


def in_background(function, *args, **kwargs):
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(function, *args, **kwargs)
    finally:
        pool.shutdown(wait=False)


def start(**http_options):
    """Return the port of the driver's node."""
    serve.start(http_options={"port": 0, **http_options})
    return port_of(tinyray.get_runtime_context().get_node_id())


def port_of(node_id):
    def healthy():
        proxy = serve.status().proxies.get(node_id)
        return proxy and proxy.status == "HEALTHY" and proxy.port

    return wait_until(healthy, 4 * PATIENCE)


def replicas(app="default"):
    return serve.status().applications[app].replicas


def healthy_pids(app="default"):
    return {replica.pid for replica in replicas(app) if replica.status == "HEALTHY"}


def controller():
    return tinyray.get_actor("controller", "serve")


def controller_pid():
    return tinyray.get(controller().__ray_call__.remote(lambda _: os.getpid()), timeout=4 * PATIENCE)


class Load:
    """Steady GETs, never repeated by the client. Leaving the block asserts that none failed."""

    def __init__(self, port, clients=3, read=json.loads):
        self._read = read
        self.answers, self.failures = [], []
        self._stop = threading.Event()
        self._threads = [threading.Thread(target=self._send, args=(port,)) for _ in range(clients)]

    def _send(self, port):
        with client(port) as http:
            while not self._stop.wait(0.005):
                try:
                    self.answers.append(self._read(http.get("/").raise_for_status().text))
                except Exception as error:
                    self.failures.append(repr(error))

    def more(self, count=20):
        """Wait for that many further answers, and return them."""
        before = len(self.answers)
        wait_until(lambda: self.failures or len(self.answers) >= before + count, 4 * PATIENCE)
        assert not self.failures
        return self.answers[before:]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, failure, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()
        assert failure or not self.failures


def begin(port, path, method="GET", body=b""):
    """A client that has sent its request, and reads nothing until it is told to."""
    connection = socket.create_connection(("127.0.0.1", port), PATIENCE)
    connection.sendall(f"{method} {path} HTTP/1.1\r\ncontent-length: {len(body)}\r\n\r\n".encode() + body)
    return connection


def read_until(connection, wanted):
    data = b""
    while wanted not in data:
        more = connection.recv(1 << 16)
        assert more, data
        data += more
    return data


async def hang(board, name):
    """Post under `name`, wait to be cancelled, and then post under `name`.cancelled."""
    board.post(name)
    try:
        await asyncio.Future()
    except asyncio.CancelledError:
        board.post(f"{name}.cancelled")
        raise


async def pause(board, name):
    """`Board.pause`, without blocking the loop."""
    board.post(name)
    while not board.is_resumed(name):
        await asyncio.sleep(0.005)


def block_until_cancelled(board, name):
    try:
        board.hang(name)
    finally:
        board.post(f"{name}.cancelled")
