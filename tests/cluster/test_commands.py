"""`start` and `stop`."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import tinyray
from tests.cluster.hosts import command
from tests.support import Puppet, descendants, fetch, is_running
from tinyray._node import logs, registry


def listeners(pids):
    sockets = [found for pid in pids for found in psutil.Process(pid).net_connections("tcp")]
    return [found.laddr for found in sockets if found.status == "LISTEN"]


def test_a_head_in_the_foreground_from_start_to_stop(host, board, monkeypatch):
    host.variables["TINYRAY_TOKEN"] = ""
    host.adopt(monkeypatch)
    with host.popen("-m", "tinyray", "start", "--head", "--port", 0, "--num-cpus", 1, "--block") as head:
        assert "is in the cluster" in head.stdout.readline()
        tinyray.init(address="auto")
        actor = Puppet.remote(on_exit=lambda: board.post("kept"))
        worker = fetch(actor.pid.remote())
        ours = {head.pid, *descendants(head.pid)}
        token = (host.home / "token").read_text().strip()
        assert not any(token in Path(f"/proc/{pid}/cmdline").read_text() for pid in (head.pid, worker))
        assert {ip for ip, _ in listeners([head.pid, worker])} == {"127.0.0.1"}

        assert "Stopped 1 node." in host.tinyray("stop")
        assert not any(map(is_running, ours))
        assert token not in head.stdout.read()
    assert head.returncode == 0
    assert board.read("kept") == [worker]


def test_stop_spares_a_process_that_has_a_dead_nodes_pid(host):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as bystander:
        with registry.registered("127.0.0.1:1", is_head=True):
            (note,) = host.home.glob("nodes/*")
            note.write_text(json.dumps(json.loads(note.read_text()) | {"pid": bystander.pid, "born": 1}))
            assert "Stopped 0 nodes." in command("stop")
            assert not note.exists()
        bystander.communicate(b"\n")
    assert bystander.returncode == 0


def test_a_taken_port_is_named(host):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        output = host.tinyray("start", "--head", "--port", port, status=1)
    assert f"cannot listen on 127.0.0.1:{port}" in output and "another --port" in output


def test_stop_names_the_clusters_that_it_was_not_asked_to_end(host):
    with registry.registered("127.0.0.1:1", is_head=True):
        assert "still run: 127.0.0.1:1" in command("stop", "--address", "localhost:1")


def test_old_logs_are_removed_unless_their_node_runs(host):
    running = host.start_head().log.rename(host.home / "logs" / "20000101-000000-0.log")
    ended = [running.with_name(f"20010101-{number:06}-0.log") for number in range(logs.KEPT_LOGS + 1)]
    for path in ended:
        path.touch()
    logs.open_log().close()
    assert [path.exists() for path in (running, *ended[:3])] == [True, False, False, True]


def test_a_plain_init_opens_no_port_and_writes_no_file(host):
    tinyray.init(num_cpus=1)
    actor = Puppet.remote()
    assert listeners([psutil.Process().pid, fetch(actor.pid.remote())]) == []
    assert not host.home.exists()
    assert tinyray.util.get_node_ip_address() == tinyray.nodes()[0]["NodeManagerAddress"]


def test_joining_where_there_is_no_cluster_fails_at_once(host):
    with pytest.raises(ConnectionError, match="tinyray start --head"):
        tinyray.init(address="auto")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError, match="nothing listens"):
            tinyray.init(address=f"127.0.0.1:{closed.getsockname()[1]}")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("start", "either --head or --address"),
        ("start --head --address 127.0.0.1:1", "either --head or --address"),
        ("start --address 127.0.0.1:1 --port 2", "--port is for the head"),
        ("start --address nowhere", "HOST:PORT"),
        ("start --head --resources {", "JSON"),
        ("start --head --resources [1]", "resources"),
        ("start --head --num-cpus -1", "num_cpus"),
        ("start --head --node-ip-address 0.0.0.0", "one of this host's"),
        ("start --head --autoscale missing.toml", "missing.toml"),
        ("stop --grace-period nan", "nan"),
        ("list nodes --timeout nan", "nan"),
        ("list node", "'KIND'"),
        ("satus", "'status'"),
        ("status", "no cluster runs"),
        ("status --address nowhere", "HOST:PORT"),
    ],
)
def test_a_mistake_is_named(host, arguments, cause):
    assert cause in command(*arguments.split(), status=1 if arguments.startswith("status") else 2)
