"""Programs and commands on one pair of nodes from `tinyray start`."""

import os
import re
import signal
import sys
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

import tinyray
from tests.cluster.hosts import command
from tests.support import LARGE, Puppet, echo, fetch, is_running, run, wait_until

ON_OTHER = {"resources": {"other": 1}}


def node_id():
    return tinyray.get_runtime_context().get_node_id()


def test_tasks_actors_large_objects_and_logs_cross_tcp(pair, capfd):
    tinyray.init(address=pair.head.address)
    assert node_id() == pair.head.id
    assert fetch(run.options(**ON_OTHER).remote(node_id)) == pair.other.id
    array = np.arange(LARGE)
    assert np.array_equal(fetch(echo.options(**ON_OTHER).remote(array)), array)
    actor = Puppet.options(**ON_OTHER).remote()
    assert fetch([actor.keep.remote(n) for n in range(100)]) == list(range(1, 101))
    actor.run.remote(print, "from afar")
    wait_until(lambda: "from afar" in capfd.readouterr().out)


def test_an_actor_that_exits_with_calls_unread_loses_no_result(pair):
    tinyray.init(address="auto")
    actor = Puppet.options(**ON_OTHER).remote()
    results = [actor.run.remote(bytes, 90_000) for _ in range(100)]
    actor.run.remote(tinyray.actor.exit_actor)
    for _ in range(100):
        actor.keep.remote(bytes(90_000))
    assert fetch(results) == [bytes(90_000)] * 100


def test_workers_have_their_nodes_environment_and_the_drivers_paths(pair, monkeypatch, tmp_path):
    monkeypatch.setenv("DRIVERS_SECRET", "kept")
    monkeypatch.setenv("TINYRAY_ADDRESS", pair.head.address)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    tinyray.init()
    look = lambda: (os.environ.get("DRIVERS_SECRET"), os.environ["WHOSE"], Path.cwd(), sys.path[0])  # noqa: E731
    assert fetch(run.options(**ON_OTHER).remote(look)) == (None, "its own", tmp_path, str(tmp_path))


def test_auto_finds_the_cluster_and_local_ignores_it(pair, monkeypatch):
    with tinyray.init(address="auto") as session:
        assert session["address"] == pair.head.address
    monkeypatch.setenv("TINYRAY_ADDRESS", pair.head.address)
    with pytest.raises(ValueError, match="TINYRAY_ADDRESS"):
        tinyray.init(num_cpus=1)
    with tinyray.init(address="local", num_cpus=1):
        assert len(tinyray.nodes()) == 1


def test_a_wrong_token_is_refused(pair, monkeypatch):
    monkeypatch.setenv("TINYRAY_TOKEN", "another")
    with pytest.raises(ConnectionError, match="another token"):
        tinyray.init(address=pair.head.address)
    output = pair.host.tinyray("start", "--address", pair.head.address, env={"TINYRAY_TOKEN": "x"}, status=1)
    assert "another token" in output


def test_status_shows_nodes_use_and_demand(pair):
    tinyray.init(address="auto")
    holder = Puppet.options(resources={"other": 2}).remote()
    fetch(holder.pid.remote())
    _pending = echo.options(resources={"odd\x1bname": 1}).remote()
    wait_until(tinyray.util.state.resource_demand)
    rows = [line.split() for line in command("status").splitlines()]
    assert [pair.head.id, "alive", "(head)"] in [row[:3] for row in rows]
    assert [pair.other.id, "alive", "127.0.0.1"] in [row[:3] for row in rows]
    assert ["other", "2", "9"] in rows
    assert ["1", "CPU=1", "odd\\x1bname=1"] in rows


def test_a_job_shows_its_output_and_its_end(pair):
    script = "import sys, tinyray; print(sys.argv[1]); print(len(tinyray.nodes()), 'nodes'); sys.exit(3)"
    output = pair.host.tinyray("job", "submit", sys.executable, "-c", script, "$HOME; as typed", status=1)
    assert "$HOME; as typed\n2 nodes\n" in output
    job_id = output.split()[1]
    assert command("job", "logs", job_id) == "$HOME; as typed\n2 nodes\n"
    assert re.search(rf"{job_id} +FAILED .* exit code 3", command("job", "list"))


def test_a_job_that_cannot_start_or_is_unknown_says_so(pair):
    assert "no-such-program" in command("job", "submit", "no-such-program", status=1)
    for verb in ("logs", "stop"):
        assert "no job was submitted" in command("job", verb, "nothing", status=1)


@pytest.mark.parametrize(
    ("words", "advice"), [("python train.py -v", "no shell"), ("train.py", "write python")]
)
def test_a_job_that_is_not_a_program_gets_advice(pair, words, advice):
    assert advice in pair.host.tinyray("job", "submit", words, status=1)


def test_a_long_log_keeps_its_end(pair):
    command("job", "submit", "sh", "-c", "seq 900000")
    (job_id,) = re.findall(r"(\S+) +SUCCEEDED +sh -c 'seq", command("job", "list"))
    notice, _, *lines = command("job", "logs", job_id).splitlines()
    assert "not kept" in notice
    assert lines == [str(n) for n in range(900001 - len(lines), 900001)]
    assert len(lines) > 500_000


def test_a_stopped_job_leaves_no_process(pair, board, tmp_path):
    def program():
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(board.post("sigterm")))
        actor = Puppet.options(**ON_OTHER).remote()
        board.post("pids", [fetch(actor.pid.remote()), os.getpid(), os.getppid()])
        fetch(run.remote(board.hang, "task"))

    (tmp_path / "program").write_bytes(cloudpickle.dumps(program))
    script = f"import pickle; pickle.load(open({str(tmp_path / 'program')!r}, 'rb'))()"
    job_id = command("job", "submit", "--no-wait", sys.executable, "-c", script).strip()
    pids = [board.wait("task"), *board.wait("pids")]
    assert re.search(rf"{job_id} +RUNNING", command("job", "list"))
    command("job", "stop", job_id)
    assert not any(map(is_running, pids))
    assert board.count("sigterm") == 1
    assert re.search(rf"{job_id} +STOPPED", command("job", "list"))


def test_a_driver_that_joined_by_itself_is_listed_and_can_be_stopped(pair):
    tinyray.init(address="auto")
    actor = Puppet.remote()
    pid, job_id = fetch(actor.pid.remote()), tinyray.get_runtime_context().get_job_id()
    assert re.search(rf"{job_id} +RUNNING", command("job", "list"))
    command("job", "stop", job_id)
    assert not is_running(pid)
