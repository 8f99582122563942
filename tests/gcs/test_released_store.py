"""A store that the first release wrote opens whole. `released/make.py` says what is in it.

Stored code is the bytecode of one minor version of Python, and a store is promised to that version only.
So there is a store for each.
"""

import shutil
import sys
from pathlib import Path

import pytest

import tinyray
from tests.cluster.hosts import Host
from tests.serve import web
from tests.support import PATIENCE, error_of, wait_until
from tinyray import serve
from tinyray.exceptions import OwnerDiedError
from tinyray.experimental.internal_kv import _internal_kv_list

STORE = Path(__file__).with_name("released") / "{}.{}.sqlite".format(*sys.version_info)


def ask_the_shop():
    wait_until(lambda: serve.status().applications["shop"].status == "RUNNING", 4 * PATIENCE)
    port = web.port_of(tinyray.get_runtime_context().get_node_id())
    return web.request(port, "/shop?count=3").raise_for_status().json()


@pytest.mark.long
@pytest.mark.timeout(300)
@pytest.mark.skipif(not STORE.exists(), reason="no store was written with this version of Python")
def test_its_detached_actors_and_its_applications_come_back(tmp_path, monkeypatch, shutdown_after):
    storage = ("--storage", f"sqlite://{shutil.copy(STORE, tmp_path)}")
    expected = {"name": "SHOP", "item": "tea", "cents": 750}
    with Host(tmp_path) as host:
        host.adopt(monkeypatch)
        with tinyray.init(host.start_head(*storage).address):
            clerk = tinyray.get_actor("clerk", "kept")
            assert tinyray.get(clerk.report.remote(), timeout=4 * PATIENCE) == ([500, 500], "jam", 8)
            refs = tinyray.get(clerk.held_refs.remote())
            assert [type(error_of(ref)) for ref in refs] == [OwnerDiedError] * 2
            assert ask_the_shop() == expected
            wait_until(lambda: len(web.healthy_pids("shop")) == len(web.replicas("shop")) == 2)
            assert serve.get_app_handle("shout").remote("hi").result(timeout_s=PATIENCE) == "HI"
            # The stored controller takes today's applications, and then stores all in today's format.
            outer = serve.deployment(Outer).bind(
                serve.get_app_handle("shout"), serve.deployment(lambda: "inner").bind()
            )
            assert serve.run(outer, name="new", route_prefix=None).remote().result() == "INNER"
        host.tinyray("stop")
        with tinyray.init(host.start_head(*storage).address):
            assert ask_the_shop() == expected
            assert list(serve.status().applications) == ["shout", "shop", "new"]
            serve.shutdown()
            assert _internal_kv_list("", namespace="serve") == []


class Outer:
    def __init__(self, shout, inner):
        self.shout, self.inner = shout, inner

    async def __call__(self):
        return await self.shout.remote(self.inner.remote())
