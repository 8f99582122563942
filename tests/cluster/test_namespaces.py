"""Two hosts, as network namespaces of the test's own with one link between them."""

import contextlib
import shutil
import subprocess
import time

import cloudpickle
import numpy as np
import pytest

import tinyray
from tests.cluster.hosts import Host
from tests.support import LARGE, NEVER, Puppet, echo, fetch, is_running, pinned_to, run, wait_until

pytestmark = pytest.mark.long

HEAD_IP, OTHER_IP = "10.0.0.1", "10.0.0.2"
NODE_TIMEOUT = 4
OWN_PIDS = ("unshare", "--pid", "--fork", "--kill-child", "--mount-proc")


def ip(prefix, words):
    subprocess.run([*prefix, "ip", *words.split()], check=True, capture_output=True)


@contextlib.contextmanager
def namespace():
    holder = ["unshare", "--net", "sh", "-c", "echo made; read _"]
    with subprocess.Popen(
        holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as sh:
        if (answer := sh.stdout.readline()) != b"made\n":
            pytest.skip(f"network namespaces cannot be made here: {answer.decode().strip()}")
        yield sh.pid, ("nsenter", f"--net=/proc/{sh.pid}/ns/net")


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    if missing := [tool for tool in ("unshare", "nsenter", "ip") if not shutil.which(tool)]:
        pytest.skip(f"network namespaces need {', '.join(missing)}")
    with namespace() as (_, near), namespace() as (far_pid, far):
        try:
            ip(near, f"link add name wire type veth peer name wire netns {far_pid}")
            subprocess.run([*far, *OWN_PIDS, "true"], check=True, capture_output=True)
        except subprocess.CalledProcessError as error:
            pytest.skip(f"namespaces cannot be set up here: {error.stderr.decode().strip()}")
        for prefix, address in ((near, HEAD_IP), (far, OTHER_IP)):
            for words in (f"address add {address}/24 dev wire", "link set wire up", "link set lo up"):
                ip(prefix, words)
        with (
            Host(tmp_path_factory.mktemp("near"), near) as one,
            Host(tmp_path_factory.mktemp("far"), far) as two,
        ):
            head = one.start_head("--node-ip-address", HEAD_IP, "--node-timeout", NODE_TIMEOUT)
            yield one, two, head


def as_program(host, function):
    (host.folder / "program").write_bytes(cloudpickle.dumps(function))
    return "-c", "import pickle; pickle.load(open('program', 'rb'))()"


def test_a_driver_on_a_host_with_no_node(hosts, board):
    _, far, head = hosts
    address = head.address

    def program():
        tinyray.init(address=address)
        assert tinyray.util.get_node_ip_address() == OTHER_IP
        value = {"array": np.arange(LARGE), "bytes": b"\1" * 3 * LARGE}
        for copy in fetch([tinyray.put(value), echo.remote(value)]):
            assert np.array_equal(copy["array"], value["array"]) and copy["bytes"] == value["bytes"]
        actor = Puppet.remote()
        fetch(actor.run.remote(print, "from afar"))
        board.post("actor", fetch(actor.pid.remote()))
        time.sleep(NEVER)

    laptop = Host(far.folder, (*far.prefix, *OWN_PIDS))
    with laptop.popen(*as_program(laptop, program)) as driver:
        try:
            assert "from afar" in driver.stdout.readline(), driver.stdout.read()
            actor = board.wait("actor")
        finally:
            driver.kill()
    wait_until(lambda: not is_running(actor))


def test_a_short_cut_loses_nothing_and_a_long_one_loses_the_node(hosts):
    near, far, head = hosts
    node = far.start("--address", head.address)
    address, head_id, node_id, node_pid, prefix = head.address, head.id, node.id, node.pid, far.prefix

    def program():
        def link(state):
            subprocess.run([*prefix, "ip", "link", "set", "wire", state], check=True)

        def is_alive():
            return {node["NodeID"]: node["Alive"] for node in tinyray.nodes()}[node_id]

        tinyray.init(address=address)
        there = pinned_to(node_id, soft=True)
        actor = Puppet.options(max_restarts=1, **there).remote()
        pid = fetch(actor.pid.remote())
        assert fetch(actor.run.remote(tinyray.util.get_node_ip_address)) == OTHER_IP
        large = run.options(max_retries=0, **there).remote(bytes, LARGE)
        tinyray.wait([large], fetch_local=False)

        link("down")
        calls = [actor.keep.remote(n) for n in range(100)]
        task = run.options(max_retries=0, **there).remote(len, tinyray.put(bytes(LARGE)))
        assert not tinyray.wait([*calls, task], timeout=0.7)[0]
        link("up")
        assert fetch([*calls, task, large]) == [*range(1, 101), LARGE, bytes(LARGE)]
        assert fetch(actor.pid.remote()) == pid and is_alive()

        link("down")
        wait_until(lambda: not is_alive())
        where = actor.run.options(max_task_retries=1).remote(
            lambda: tinyray.get_runtime_context().get_node_id()
        )
        assert fetch(where) == head_id
        assert is_running(pid)
        link("up")
        wait_until(lambda: not is_running(pid) and not is_running(node_pid))

    near.python(*as_program(near, program))
    assert "declared it dead" in node.log.read_text()
