"""No GET fails at the proxy of a node that survives and is not the head. Each node is a process."""

import asyncio
import os
import re
import signal

import pytest
from starlette.responses import StreamingResponse

import tinyray
from benchmarks.ports import reserved_port
from tests.gcs.servers import Server, require
from tests.serve import web
from tests.support import PATIENCE, ROOT, is_running, pinned_to, wait_until
from tinyray import serve
from tinyray.serve._api import _ControllerActor

pytestmark = [pytest.mark.long, pytest.mark.timeout(300)]


@pytest.fixture
def redis(tmp_path):
    require("redis-server")
    with Server("redis-server", tmp_path) as server:
        yield server


@pytest.fixture
def start_head(redis, host):
    """Each call starts a head at the same address, on the same storage."""
    options = ("--storage", redis.url, "--storage-namespace", "served", "--node-timeout", 4)
    port = reserved_port()
    return lambda: host.start("--head", "--port", port, *options)


def kill(node):
    os.kill(node.pid, signal.SIGKILL)


def wait_healthy(count, avoiding):
    def placed():
        replicas = web.replicas()
        return len(replicas) == count and all(
            r.status == "HEALTHY" and r.node_id != avoiding for r in replicas
        )

    wait_until(placed, 4 * PATIENCE)


def test_an_update_a_controller_crash_and_the_loss_of_a_node(host, board):
    head = host.start_head("--node-timeout", 4)
    front, doomed = (host.start("--address", head.address) for _ in range(2))
    tinyray.init(head.address)
    web.start()
    port = web.port_of(front.id)
    trio_of = web.Steered.options(num_replicas=3)
    serve.run(trio_of.bind("old", board))
    with web.Load(port) as load:
        assert {answer["label"] for answer in load.more()} == {"old"}
        serve.run(trio_of.bind("new", board))
        load.more()
        assert {answer["label"] for answer in load.more()} == {"new"}
        wait_healthy(3, avoiding=None)

        before, crashed = serve.status(), web.controller_pid()
        os.kill(crashed, signal.SIGSTOP)
        load.more()
        os.kill(crashed, signal.SIGKILL)
        wait_until(lambda: serve.status() == before)  # the very same pids and ports
        assert web.controller_pid() != crashed
        load.more()

        victims = {replica.pid for replica in web.replicas() if replica.node_id == doomed.id}
        stuck = []
        while not stuck or board.wait(f"get{len(stuck)}") not in victims:
            board.resume(f"get{len(stuck)}")
            stuck.append(web.in_background(web.request, port, f"/stick/get{len(stuck) + 1}"))
            assert len(stuck) < 100, "no request went to the doomed node"
        kill(doomed)
        assert [call.result().status_code for call in stuck] == [200] * len(stuck)
        assert stuck[-1].result().json()["pid"] not in victims
        wait_healthy(3, avoiding=doomed.id)
        wait_until(lambda: serve.status().proxies.keys() == {head.id, front.id})
        load.more()


def test_a_head_replacement_and_then_a_restore_with_every_node_gone(start_head, host):
    head = start_head()
    front = host.start("--address", head.address)
    tinyray.init(head.address)
    _ControllerActor.options(**pinned_to(head.id, soft=True)).remote()  # the worst place for it
    configured = reserved_port()
    serve.start(http_options={"port": configured})
    port = web.port_of(front.id)
    serve.run(web.Steered.options(num_replicas=2).bind("kept"))
    pids = {replica.node_id: replica.pid for replica in web.replicas()}
    assert pids.keys() == {head.id, front.id}
    proxy = serve.status().proxies[front.id]

    with web.Load(port) as load:
        load.more()
        kill(head)
        wait_until(lambda: not is_running(pids[head.id]))
        assert web.request(port).status_code == web.request(port).status_code == 200  # one for each replica
        assert {answer["pid"] for answer in load.more(50)[10:]} == {pids[front.id]}
        new_head = start_head()
        wait_healthy(2, avoiding=head.id)
        assert web.port_of(new_head.id) == configured
        assert pids[front.id] in web.healthy_pids()
        assert serve.status().proxies[front.id] == proxy
        load.more()

    tinyray.shutdown()
    kill(new_head)
    kill(front)
    restored = start_head()
    tinyray.init(restored.address)
    assert web.port_of(restored.id) == configured
    assert web.request(configured).json()["label"] == "kept"
    wait_until(lambda: list(serve.status().proxies) == [restored.id])


def test_the_upgrade_example(python):
    require("redis-server")
    example = python(ROOT / "examples" / "serve_upgrade.py", "--requests", "60")
    wait_until(lambda: not is_running(example.pid), 200)
    example.succeed()
    assert "Cluster v2 starts with 0 applications" in example.stdout
    steps = [int(count) for count in re.findall(r"v2 answered (\d+)", example.stdout)]
    assert steps[0] == 0 < steps[2] < 60 == steps[-1]
    assert re.search(r"^0 of \d{3,} requests failed", example.stdout, re.MULTILINE)


def test_streams_stay_whole_through_scaling_an_update_and_a_controller_crash(host):
    @serve.deployment
    async def counter(label):
        for number in range(5):
            yield f"{label}{number} "
            await asyncio.sleep(0.02)

    @serve.deployment
    class Front:
        def __init__(self, label, counter):
            self.label, self.counter = label, counter.options(stream=True)

        def __call__(self):
            return StreamingResponse(self.counter.remote(self.label))

    def app(label):
        scaling = web.QUICK_SCALING | {"min_replicas": 0, "max_replicas": 3, "target_ongoing_requests": 2}
        return Front.options(autoscaling_config=scaling).bind(
            label, counter.options(autoscaling_config=scaling).bind()
        )

    def wait_for_replicas(count):
        def counts():
            deployments = serve.status().applications["default"].deployments
            return [each.replica_states for each in deployments.values()]

        wait_until(lambda: counts() == [{"RUNNING": count} if count else {}] * 2, 4 * PATIENCE)

    head = host.start_head()
    front = host.start("--address", head.address)
    tinyray.init(head.address)
    web.start()
    port = web.port_of(front.id)
    serve.run(app("a"))
    with web.Load(port, clients=1, read=str) as steady:
        with web.Load(port, clients=7, read=str) as burst:
            wait_for_replicas(3)
            serve.run(app("b"))
            burst.more()
            os.kill(web.controller_pid(), signal.SIGKILL)
            burst.more()
            wait_for_replicas(3)
        wait_for_replicas(1)
        steady.more(3)
    assert {*steady.answers, *burst.answers} == {"a0 a1 a2 a3 a4 ", "b0 b1 b2 b3 b4 "}
    wait_for_replicas(0)
    assert web.request(port).text == "b0 b1 b2 b3 b4 "


def test_no_request_fails_while_a_deployment_keeps_going_to_zero_and_back(host):
    tinyray.init(host.start_head().address)
    port = web.start()
    serve.run(web.Steered.options(autoscaling_config=web.QUICK_SCALING | {"min_replicas": 0}).bind("a"))
    pids = set()

    def is_going():
        return serve.status().applications["default"].deployments["Steered"].status == "DOWNSCALING"

    for _ in range(10):  # each comes while the replica that served the last is on its way out
        pids.add(web.request(port, method="POST").raise_for_status().json()["pid"])
        wait_until(lambda: is_going() or not web.replicas())
        if len(pids) % 2:
            wait_until(lambda: not web.healthy_pids())
    assert len(pids) > 1
