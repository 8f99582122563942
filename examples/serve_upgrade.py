"""Upgrades a service by moving its traffic to a second cluster, under load, with no failed request.

Both clusters keep their state in one Redis, each under a namespace of its own. Client threads play the load
balancer. It needs the `serve` and `redis` extras, and `redis-server`.
"""

import argparse
import contextlib
import http.client
import os
import random
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator

from starlette.requests import Request

import tinyray
from tinyray import serve

SHARES = (0, 25, 50, 75, 100)  # percent of the traffic that the new cluster gets
CLIENTS = 4


@serve.deployment(num_replicas=2)
class Greeter:
    def __init__(self, version: str) -> None:
        self.version = version

    def __call__(self, request: Request) -> str:
        time.sleep(0.01)
        return self.version


class Balancer:
    """It never repeats a request, so any failure shows."""

    def __init__(self, old_port: int) -> None:
        self.old_port = self.new_port = old_port
        self.share = 0
        self.answers: list[str] = []
        self.is_done = False

    def send(self) -> None:
        while not self.is_done:
            port = self.new_port if random.uniform(0, 100) < self.share else self.old_port
            try:
                with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as server:
                    server.request("GET", "/")
                    response = server.getresponse()
                    self.answers.append(response.read().decode() if response.status == 200 else "failed")
            except (OSError, http.client.HTTPException):
                self.answers.append("failed")

    def observe(self, title: str, count: int) -> None:
        start = len(self.answers) + CLIENTS  # those under way were sent by the last rule
        wait_for(lambda: len(self.answers) >= start + count, "answers")
        seen = Counter(self.answers[start : start + count])
        print(f"{title}: v1 answered {seen['v1']}, v2 answered {seen['v2']}", flush=True)


def wait_for(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"Gave up waiting for {what}.")
        time.sleep(0.02)


RESERVED: list[socket.socket] = []


def free_port() -> int:
    """It stays bound, though not listening, so that the kernel gives it to nobody else."""
    RESERVED.append(holder := socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return int(holder.getsockname()[1])


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def running(*command: object) -> Iterator[None]:
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


@contextlib.contextmanager
def cluster(redis_url: str, version: str) -> Iterator[tuple[str, int]]:
    """A head and another node that serve `version`. Yields their address, and the other node's HTTP port."""
    address = f"127.0.0.1:{(port := free_port())}"
    start = (sys.executable, "-m", "tinyray", "start", "--block", "--num-cpus", 1)
    with (
        running(*start, "--head", "--port", port, "--storage", redis_url, "--storage-namespace", version),
        running(*start, "--address", address, "--resources", '{"front": 1}'),
    ):
        wait_for(lambda: listens(port), "the head")
        with tinyray.init(address):
            wait_for(lambda: "front" in tinyray.cluster_resources(), "the second node")
            print(
                f"Cluster {version} starts with {len(serve.status().applications)} applications.", flush=True
            )
            serve.start(http_options={"port": 0})
            serve.run(Greeter.bind(version))
            (front,) = (node["NodeID"] for node in tinyray.nodes() if "front" in node["Resources"])
            http_port = serve.status().proxies[front].port
        assert http_port
        yield address, http_port


def upgrade(redis_url: str, requests: int) -> list[str]:
    with contextlib.ExitStack() as old_cluster, contextlib.ExitStack() as stack:
        old_address, old_port = old_cluster.enter_context(cluster(redis_url, "v1"))
        new_cluster = stack.enter_context(contextlib.ExitStack())
        balancer = Balancer(old_port)
        for _ in range(CLIENTS):
            (thread := threading.Thread(target=balancer.send)).start()
            stack.callback(thread.join)
        stack.callback(setattr, balancer, "is_done", True)

        _, balancer.new_port = new_cluster.enter_context(cluster(redis_url, "v2"))
        for balancer.share in SHARES:
            balancer.observe(f"{balancer.share}% to v2", requests)
        with tinyray.init(old_address):
            serve.shutdown()  # which lets the requests that have begun finish
        old_cluster.close()
        balancer.observe("v1 drained and stopped", requests)
    return balancer.answers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=100, help="how many to watch at each step")
    requests = parser.parse_args().requests
    if requests < 1:
        parser.error("--requests must be at least 1")
    if not shutil.which("redis-server"):
        sys.exit("This example needs redis-server.")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(TINYRAY_HOME=folder, TINYRAY_TOKEN=secrets.token_hex())
        port = free_port()
        with running("redis-server", "--bind", "127.0.0.1", "--port", port, "--dir", folder):
            wait_for(lambda: listens(port), "Redis")
            answers = upgrade(f"redis://127.0.0.1:{port}", requests)
    print(f"{answers.count('failed')} of {len(answers)} requests failed.")
    sys.exit("failed" in answers)


if __name__ == "__main__":
    main()
