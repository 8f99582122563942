import json
import os
import signal
import time

import pytest

import tinyray
import tinyray.cluster_utils
from tests.cluster.hosts import Host
from tests.state.looking import command, command_json, why
from tests.support import NEVER, Puppet, echo, fetch, freeze, hold_gil, run, wait_until
from tinyray._node.discovery import embedded_clusters
from tinyray._observe import finding, views
from tinyray.util import state


def test_every_kind_has_a_table_and_json(cluster):
    actor, _group = Puppet.remote(), tinyray.util.placement_group([{"CPU": 1}])
    fetch(actor.pid.remote())
    for kind in views.KINDS:
        records = command_json("list", kind)
        table = command("list", kind.replace("_", "-")).stdout
        assert records[0].get(f"{kind[:-1]}_id", records[0].get("id")) in table
    assert "FIELD=VALUE" in command("list", "nodes", "-f", "state", status=2).stderr


def test_a_table_shows_what_a_constructor_raised(cluster):
    actor = tinyray.remote(type("Bad", (), {"__init__": lambda self: 1 / 0})).remote()
    wait_until(lambda: (record := state.get_actor(actor)) and record.state == "DEAD")
    assert "ZeroDivisionError" in command("list", "actors").stdout


def test_the_dump_shows_no_variable_or_stored_value(cluster):
    from tinyray.experimental.internal_kv import _internal_kv_put

    _internal_kv_put("key", "hunter2", namespace="space")
    pid = fetch(run.options(runtime_env={"env_vars": {"PASSWORD": "hunter2"}}).remote(os.getpid))
    for text in (command("dump").stdout, command("dump", "--json").stdout):
        assert str(pid) in text and "space" in text
        assert "hunter2" not in text and os.environ["PATH"] not in text


def test_stacks_of_a_sleeping_a_stopped_and_a_gil_holding_worker(cluster, board):
    def spin_in_c():
        board.post("holder")
        hold_gil()

    refs = run.remote(spin_in_c), run.remote(board.hang, "sleeper")
    actor = Puppet.remote()
    stopped, holder, sleeper = fetch(actor.pid.remote()), board.wait("holder"), board.wait("sleeper")
    freeze(stopped)
    result = command("stack", "--json")
    stacks = {row["pid"]: row["stacks"] for row in json.loads(result.stdout)}
    assert "in hold_gil" in stacks[holder] and "in spin_in_c" in stacks[holder]
    assert "in hang" in stacks[sleeper]
    assert "test_commands.py" in stacks[os.getpid()]
    assert stacks[stopped] == ""
    assert f"pid {stopped}" in result.stderr
    os.kill(stopped, signal.SIGCONT)
    assert command("stack", holder).stdout.count("in hold_gil") == 1  # and not the earlier dump too
    assert "is running in" in why(refs[0], "holds its GIL")
    assert fetch(actor.pid.remote()) == stopped


def test_a_cluster_inside_a_script_is_reached_and_leaves_no_trace(driver, board, tmp_path):
    def script():
        tinyray.init(num_cpus=1)
        actor = Puppet.options(name="inside").remote()
        board.post("ready", fetch(actor.pid.remote()))
        time.sleep(NEVER)

    host = Host(tmp_path)
    program = driver(script, env={**host.variables, "TMPDIR": str(tmp_path)})
    pid = board.wait("ready")
    (actor,) = json.loads(host.tinyray("list", "actors", "--json", "--pid", program.pid))
    assert (actor["name"], actor["pid"]) == ("inside", pid)
    freeze(program.pid)
    assert "no answer within 0.2 s" in host.tinyray("dump", "--pid", program.pid, "--timeout", 0.2, status=1)
    program.kill()
    assert program.pid not in embedded_clusters().values()
    assert list(tmp_path.iterdir()) == []


def test_a_script_is_chosen_only_if_it_is_the_only_one(cluster, monkeypatch, tmp_path):
    Host(tmp_path).adopt(monkeypatch)
    pids = [os.getpid()]

    def only_ours():  # other clusters may be running on this host
        return {address: pid for address, pid in embedded_clusters().items() if pid in pids}

    monkeypatch.setattr(finding, "embedded_clusters", only_ours)
    assert state.list_nodes(finding.find_any_cluster(None)) == state.list_nodes()
    with tinyray.cluster_utils.Cluster() as second:
        second.add_node(num_cpus=0)
        with pytest.raises(ConnectionError, match=f"(?s)several scripts.*--pid {os.getpid()}"):
            finding.find_any_cluster(None)
    with pytest.raises(ConnectionError, match="process 1 runs no cluster"):
        finding.find_any_cluster(None, 1)


def test_a_standing_cluster_keeps_history_names_a_hung_node_and_has_a_dashboard(tmp_path, monkeypatch):
    from tests.cluster.hosts import TOKEN
    from tests.state.looking import read_url

    with Host(tmp_path) as host:
        host.adopt(monkeypatch)
        head = host.start_head("--node-timeout", NEVER)
        other = host.start("--address", head.address)
        with tinyray.init("auto"):
            fetch(echo.remote())
        assert [(task.name, task.state) for task in state.list_tasks()] == [("echo", "FINISHED")]
        with host.popen("-m", "tinyray", "dashboard", "--port", 0) as dashboard:
            try:
                url = dashboard.stdout.readline().split()[-1]
                assert TOKEN not in url
                bare = url.partition("=")[0]
                assert head.id in read_url(bare, "/metrics", headers={"Authorization": f"Bearer {TOKEN}"})
            finally:
                dashboard.terminate()
        assert dashboard.returncode == 0
        freeze(other.pid)
        try:
            with pytest.warns(UserWarning, match=f"without node {other.id}: no answer within 1 s"):
                nodes = wait_until(lambda: state.list_nodes(timeout=1))
        finally:
            os.kill(other.pid, signal.SIGCONT)
        assert [node.store is not None for node in nodes] == [True, False]


def test_local_mode_has_the_same_views(shutdown_after, board):
    tinyray.init(num_cpus=1, local_mode=True)
    ref = run.remote(board.pause, "task")
    board.wait("task")
    assert [task.state for task in state.list_tasks()] == ["RUNNING"]
    assert "in pause" in command("stack").stdout
    board.resume("task")
    fetch(ref)
