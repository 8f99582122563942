"""Races and failures, scripted with the fault injector."""

import errno
import os
import signal
import socket

import pytest
from click.testing import CliRunner

import tinyray
from benchmarks.ports import reserved_port
from tests.serve import web
from tests.support import PATIENCE, UserError, fetch, hold_gil, is_running, pinned_to, wait_until
from tinyray import serve
from tinyray._cli.main import main
from tinyray.exceptions import ActorDiedError
from tinyray.experimental.internal_kv import _internal_kv_get, _internal_kv_list, _internal_kv_put
from tinyray.serve._api import _ControllerActor

pytestmark = pytest.mark.long

# Format 1 must keep opening. Its node was never in the cluster that loads it.
STORED = """{"format": 1, "http": {"host": "127.0.0.1", "port": 0, "max_body_bytes": 10485760},
"versions": {"0123456789ab": {"app": "old", "route_prefix": "/", "stage": "retiring", "options": {
  "name": "Old", "num_replicas": 2, "ray_actor_options": {"num_cpus": 1}, "max_ongoing_requests": 5,
  "max_queued_requests": 1000, "health_check_period_s": 10, "health_check_timeout_s": 30,
  "graceful_shutdown_timeout_s": 20, "start_timeout_s": 300}}},
"sites": {
  "ffffffffffffffffffffffffffffffff": {"machine": "elsewhere 10.0.0.7", "ip": "10.0.0.7", "port": 8000}}}"""


class Log:
    """What the controller has logged."""

    def __init__(self, capfd):
        self._capfd, self._text = capfd, ""

    def about(self, word):
        self._text += self._capfd.readouterr().err
        return [line for line in self._text.splitlines() if word in line]


@pytest.fixture
def log(capfd):
    return Log(capfd)


def assert_ended_quietly(log, node_id, word):
    wait_until(lambda: node_id not in serve.status().proxies)
    lines = wait_until(lambda: log.about(f"proxy/{node_id}"))
    assert word in lines[0]
    assert all("INFO" in line for line in lines)
    assert not any("was killed" in line for line in lines[1:])


def test_ports_on_one_host_and_shutdown(cluster):
    port = reserved_port()
    second = cluster.add_node()
    serve.start(http_options={"port": port})
    third = cluster.add_node()
    ports = {node.node_id: web.port_of(node.node_id) for node in (cluster.head_node, second, third)}
    assert ports[cluster.head_node.node_id] == port
    assert len(set(ports.values())) == 3
    serve.run(web.Steered.bind("a"))

    crashed = {proxy.pid for proxy in serve.status().proxies.values()}
    for pid in crashed:
        cluster.faults.crash(pid)
    wait_until(lambda: len({p.pid for p in serve.status().proxies.values()} - crashed - {None}) == 3)
    assert {node_id: web.port_of(node_id) for node_id in ports} == ports
    assert [web.request(port).json()["label"] for port in ports.values()] == ["a"] * 3

    pids = {proxy.pid for proxy in serve.status().proxies.values()} | web.healthy_pids()
    pids.add(web.controller_pid())
    serve.shutdown()
    assert not any(map(is_running, pids))
    assert _internal_kv_list("", namespace="serve") == []
    assert serve.status() == serve.ServeStatus()


def test_a_port_in_use_is_an_error_that_leaves_nothing(cluster):
    port = reserved_port()
    in_use = f"port {port}: .*{os.strerror(errno.EADDRINUSE)}"
    with socket.create_server(("127.0.0.1", port)), pytest.raises(OSError, match=in_use):
        serve.start(http_options={"port": port})
    assert serve.status() == serve.ServeStatus()
    assert web.start(port=port) == port


@pytest.mark.parametrize(
    ("held", "error"),
    [
        ("RequestWorkerLease", "ActorUnschedulableError"),
        ("StartActor", "ActorDiedError"),
    ],
)
def test_a_node_dies_while_its_proxy_is_being_created(cluster, log, held, error):
    web.start()
    pid = web.controller_pid()
    with cluster.faults.hold("DestroyActor") as kills:
        with cluster.faults.hold(held, times=1) as creation:
            node = cluster.add_node()
            creation.wait()
            web.port_of(cluster.add_node().node_id)  # the proxy that is stuck holds up no other
            cluster.remove_node(node, allow_graceful=False)
        assert_ended_quietly(log, node.node_id, error)
        assert kills.hits == 0
    assert web.controller_pid() == pid


def test_a_proxy_proves_unschedulable_while_it_is_being_shut_down(cluster, log):
    web.start()
    with cluster.faults.hold("RegisterActor", times=1) as creation:
        node = cluster.add_node()
        creation.wait()
        cluster.remove_node(node, allow_graceful=False)
        wait_until(lambda: serve.status().proxies[node.node_id].status == "DRAINING")
    assert_ended_quietly(log, node.node_id, "ActorUnschedulableError")


@pytest.mark.parametrize("stage", ["health check", "shutdown", "kill"])
def test_a_node_dies_at_each_stage_of_its_proxys_end(cluster, log, board, stage):
    web.start()
    node = cluster.add_node()
    web.port_of(node.node_id)
    proxy = tinyray.get_actor(f"proxy/{node.node_id}", "serve")
    if stage == "health check":
        cluster.remove_node(node, allow_graceful=False)
        assert_ended_quietly(log, node.node_id, "ActorDiedError")
        return
    cluster.faults.crash(cluster.add_node())  # and one whose death is not yet known
    if stage == "shutdown":
        cluster.faults.freeze(proxy)
    with cluster.faults.hold("KillLocalActor") as kills:
        stopping = web.in_background(serve.shutdown)
        if stage == "kill":
            kills.wait(2)
        else:
            wait_until(lambda: serve.status().proxies[node.node_id].status == "DRAINING")
        cluster.remove_node(node, allow_graceful=False)
        assert_ended_quietly(log, node.node_id, "was killed" if stage == "kill" else "ActorDiedError")
    stopping.result(4 * PATIENCE)


def test_a_proxy_that_hangs_is_killed_once_after_its_five_seconds(cluster, log):
    web.start()
    (proxy,) = serve.status().proxies.values()
    cluster.faults.freeze(proxy.pid)
    serve.shutdown()
    assert not is_running(proxy.pid)
    wait_until(lambda: log.about("was killed"))
    assert len(log.about("did not shut down within 5 s")) == len(log.about("was killed")) == 1


def test_stored_state_with_an_unknown_node_is_cleaned_up(cluster, log):
    _internal_kv_put("state", STORED, namespace="serve")
    serve.run(web.Steered.bind("new"))
    port = web.port_of(cluster.head_node.node_id)
    wait_until(lambda: list(serve.status().proxies) == [cluster.head_node.node_id])
    assert list(serve.status().applications) == ["default"]
    assert web.request(port).json()["label"] == "new"
    assert not log.about("WARNING")


@pytest.mark.parametrize(("stored", "complaint"), [('{"format": 3}', "has format 3"), ("[", "is damaged")])
def test_state_that_cannot_be_read_is_refused_and_kept(cluster, stored, complaint):
    _internal_kv_put("state", stored, namespace="serve")
    with pytest.raises(ActorDiedError, match=complaint):
        serve.start(http_options={"port": 0})
    assert _internal_kv_get("state", namespace="serve") == stored.encode()


def test_a_post_that_never_reached_a_replica_goes_to_another(cluster, board):
    def target(proxy):
        (only,) = proxy._routers["default"]._targets.values()
        return only.is_silent, only.ongoing

    port = web.start()
    proxy = tinyray.get_actor(f"proxy/{cluster.head_node.node_id}", "serve")
    serve.run(web.Steered.bind("a", board))
    (dead,) = web.healthy_pids()
    board.resume("post")
    with cluster.faults.hold("AwaitWorkerExit", "reply"):  # so that nobody hears of the death
        cluster.faults.crash(dead)
        wait_until(lambda: fetch(proxy.__ray_call__.remote(target)) == (True, 0))
        post = web.in_background(web.request, port, "/pause/post", "POST")
        wait_until(lambda: fetch(proxy.__ray_call__.remote(target)) == (True, 1))
    assert [post.result().raise_for_status().json()["pid"]] == board.read("post")


def test_a_replica_that_hangs_is_avoided_and_replaced(cluster):
    port = web.start()
    options = {"num_replicas": 2, "health_check_timeout_s": 3, "graceful_shutdown_timeout_s": 0.1}
    serve.run(web.Steered.options(**options).bind("a"))
    frozen, other = web.healthy_pids()
    with cluster.faults.hold("KillLocalActor"):
        cluster.faults.freeze(frozen)
        assert [web.request(port).json()["pid"] for _ in range(4)] == [other] * 4
    wait_until(lambda: len(web.healthy_pids() - {frozen}) == 2)
    assert not is_running(frozen)


def test_no_request_fails_when_a_node_is_drained(cluster):
    node = cluster.add_node()
    _ControllerActor.options(**pinned_to(node.node_id, soft=True)).remote()
    port = web.start()
    serve.run(web.Steered.options(num_replicas=2).bind("a"))
    assert node.node_id in {replica.node_id for replica in web.replicas()}
    with web.Load(port) as load:
        load.more()
        result = CliRunner().invoke(main, ["drain", node.node_id, "--address", cluster.address])
        assert result.exit_code == 0, result.output
        wait_until(lambda: [r.node_id for r in web.replicas()] == [cluster.head_node.node_id] * 2)
        load.more()


def test_an_update_goes_on_through_a_controller_crash(cluster, board):
    port = web.start()
    serve.run(web.Steered.bind("old"))
    update = web.in_background(serve.run, web.Steered.bind("new", on_start=lambda: board.pause("starting")))
    pid = board.wait("starting")
    os.kill(web.controller_pid(), signal.SIGKILL)
    board.resume("starting")
    update.result(PATIENCE)
    assert web.request(port).json() == {"label": "new", "pid": pid}
    wait_until(lambda: len(web.replicas()) == 1)
    assert board.count("starting") == 1


@pytest.mark.tinyray(nodes=[{"num_cpus": 3}])
def test_an_update_with_room_for_one_more_replica_rolls_and_rolls_back(cluster, board):
    def fail_the_second():
        board.post("started")
        if board.count("started") > 1:
            raise UserError

    port = web.start()
    pair = web.Steered.options(num_replicas=2, ray_actor_options={"num_cpus": 1})
    serve.run(pair.bind("old"))
    with web.Load(port) as load:
        with pytest.raises(UserError):
            serve.run(pair.bind("bad", on_start=fail_the_second))
        wait_until(lambda: [replica.status for replica in web.replicas()] == ["HEALTHY"] * 2)
        assert {answer["label"] for answer in load.more()} == {"old"}
        serve.run(pair.bind("new"))
        assert load.more()[-1]["label"] == "new"


def test_a_replica_that_keeps_the_gil_is_neither_killed_nor_relieved_of_its_request(cluster, board):
    @serve.deployment(num_replicas=2, health_check_period_s=0.1, health_check_timeout_s=1)
    async def compute():
        board.post("ran")
        hold_gil(5)  # longer than both limits on silence

    cluster.add_node()
    port = web.start()
    serve.run(compute.bind())
    pids = web.healthy_pids()
    for runs in (1, 2):  # one is on the proxy's node, and one is not
        assert web.request(port).status_code == 200
        assert board.count("ran") == runs
    assert set(board.read("ran")) == web.healthy_pids() == pids


def test_a_health_check_that_hangs_has_its_replica_replaced(cluster, board):
    class Stuck:
        def check_health(self):
            if os.getpid() in board.read("stuck"):
                board.hang("checking")

    web.start()
    serve.run(serve.deployment(Stuck, health_check_period_s=0.1, health_check_timeout_s=1).bind())
    (pid,) = web.healthy_pids()
    board.post("stuck", pid)
    wait_until(lambda: web.healthy_pids() - {pid})
