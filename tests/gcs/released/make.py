"""Writes the store for this minor version of Python. The stores stand for users' data: never write one again.

For a new version of Python, with the first release (commit e8e82b6) and its `serve` extra installed:

    python - "$PWD/tests/gcs/released" < tests/gcs/released/make.py

It comes through standard input, and empties its import path, so that the store names no local folder.
"""

import contextlib
import dataclasses
import encodings.idna  # noqa: F401  It is needed when there is no import path, as are the three below.
import os
import socket
import sqlite3
import subprocess
import sys
import tempfile

import httptools  # noqa: F401
import starlette  # noqa: F401
import uvicorn  # noqa: F401

import tinyray
from tinyray import serve

detached = tinyray.remote(lifetime="detached", max_restarts=-1, namespace="kept")


@dataclasses.dataclass(repr=False)  # whose code would name the folder of the standard library
class Price:
    item: str
    cents: int


@tinyray.remote
def double(number):
    return 2 * number


@detached
class Till:
    def __init__(self, price):
        self.price = price

    def total(self, count):
        return Price(self.price.item, self.price.cents * count)


def fill():
    till = Till.options(name="till").remote(Price("tea", 250))
    ref = tinyray.put("its owner will be gone")

    @detached
    class Clerk:
        """Its code holds a handle, a ref, a remote function and a class. So do its arguments."""

        def __init__(self, value, handles, refs):
            self.value, self.handles, self.refs = value, handles, refs

        async def report(self):
            totals = [await each.total.remote(2) for each in (till, *self.handles)]
            assert all(isinstance(price, Price) for price in (*totals, self.value))
            return [price.cents for price in totals], self.value.item, await double.remote(4)

        async def held_refs(self):
            return [ref, *self.refs]

    clerk = Clerk.options(name="clerk").remote(tinyray.put(Price("jam", 1)), [till], [ref])
    assert tinyray.get(clerk.report.remote()) == ([500, 500], "jam", 8)

    @serve.deployment
    def shout(text):
        return text.upper()

    @serve.deployment(num_replicas=2, max_ongoing_requests=3)
    class Shop:
        def __init__(self, price, till, shout):
            self.price, self.till, self.shout = price, till, shout

        async def __call__(self, request):
            total = await self.till.total.remote(int(request.query_params["count"]))
            # By its own name a class finds its Deployment, which is pickled with it.
            name = await self.shout.remote(Shop.options(num_replicas=3).name)
            return {"name": name, "item": self.price.item, "cents": total.cents}

    serve.start(http_options={"port": 0})
    shouting = serve.run(shout.bind(), name="shout", route_prefix=None)
    serve.run(Shop.bind(Price("tea", 0), till, shouting), name="shop", route_prefix="/shop")


target = os.path.join(sys.argv[1], "{}.{}.sqlite".format(*sys.version_info))
os.chdir("/")
with tinyray.init(num_cpus=1):  # which imports all that a driver needs
    tinyray.get(double.remote(1))
with tempfile.TemporaryDirectory() as home, socket.create_server(("127.0.0.1", 0)) as spare:
    os.environ["TINYRAY_HOME"] = home
    port = spare.getsockname()[1]
    spare.close()
    options = f"--head --block --num-cpus 2 --node-timeout 2 --port {port} --storage sqlite://{home}/store"
    command = [sys.executable, "-m", "tinyray", "start", *options.split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as head:
        try:
            next(line for line in head.stdout if "in the cluster" in line)

            sys.path.clear()
            with tinyray.init(f"127.0.0.1:{port}"):
                fill()
        finally:
            head.kill()
    with contextlib.closing(sqlite3.connect(f"{home}/store")) as store:
        store.execute("VACUUM INTO ?", (target,))
