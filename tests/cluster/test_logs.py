import logging
import os
import sys

from click.testing import CliRunner

import tinyray
from tests.cluster.hosts import command
from tests.support import PATIENCE, Puppet, error_of, fetch, run, wait_until
from tinyray._cli.main import main
from tinyray._node import logs
from tinyray._observe.survey import survey


def test_a_detached_actors_output_outlives_its_driver_the_actor_and_the_node(host):
    head = host.start_head()
    with tinyray.init(head.address, namespace="office"):
        clerk = Puppet.options(name="clerk", lifetime="detached").remote(lambda: print("hired"))
        fetch(clerk.pid.remote())
    with tinyray.init(head.address, namespace="office"):
        clerk = tinyray.get_actor("clerk")
        fetch(clerk.run.remote(lambda: print("on my own", file=sys.stderr)))
        tinyray.kill(clerk, wait=True)
    shown = command("logs", "clerk")
    assert [line.partition(") ")[2] for line in shown.splitlines()] == ["hired", "on my own"]
    host.tinyray("stop")
    (path,) = host.home.glob("logs/*.workers/*-actor-*")
    assert (path.read_text(), path.stat().st_mode & 0o077) == (shown, 0)


def test_old_folders_of_output_are_removed_unless_their_node_runs(host):
    with tinyray.init(host.start_head().address):
        fetch(Puppet.remote(lambda: print("hello")).pid.remote())
    (running,) = wait_until(lambda: list(host.home.glob("logs/*.workers")))
    running = running.rename(running.with_name("20000101-000000-0.workers"))
    ended = [running.with_name(f"20010101-{n:06}-0.workers") for n in range(logs.KEPT_WORKER_FOLDERS)]
    for folder in ended:
        folder.mkdir()
        (folder / "worker.log").touch()
    host.python("-c", "from tinyray._node import logs; logs.make_worker_folder()")
    assert [path.exists() for path in (running, *ended[:2])] == [True, False, True]


def test_a_nodes_own_log_is_rotated(host, monkeypatch):
    monkeypatch.setattr(logs, "LOG_BYTES", 100)
    with logs.open_log() as log, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", log)
        handler = logs.RotatingStderr(log.name)
        for number in range(35):
            handler.handle(logging.makeLogRecord({"msg": f"{number:09}"}))
        os.write(log.fileno(), b"35\n")  # as the spawner would
    newer, older = sorted(host.home.glob("logs/*"))
    assert list(map(int, (older.read_text() + newer.read_text()).split())) == list(range(20, 36))


def test_the_debugger_needs_the_clusters_token(host):
    head = host.start_head()
    with tinyray.init(head.address, log_to_driver=False):
        ref = run.remote(lambda: [breakpoint(), "done"][1])
        wait_until(lambda: "Attach with" in command("logs", tinyray.get_runtime_context().get_job_id()))
        (worker,) = survey(head.address, ("breakpoints",), PATIENCE).peers.values()
        for address in (head.address, worker.address):
            refusal = host.tinyray("debug", "--address", address, env={"TINYRAY_TOKEN": "a guess"}, status=1)
            assert "token" in refusal and "Pdb" not in refusal
        assert "(Pdb) 42" in CliRunner().invoke(main, ["debug"], input="6 * 7\ncontinue\n").stdout
        assert fetch(ref) == "done"


def test_a_failure_whose_caller_has_gone_is_in_the_actors_log(host, board):
    def work():
        board.pause("working")
        raise ValueError("too late for the driver")

    head = host.start_head()
    with tinyray.init(head.address, namespace="office"):
        clerk = Puppet.options(name="clerk", lifetime="detached").remote()
        error_of(clerk.run.remote(lambda: 1 / 0))
        clerk.run.remote(work)
        board.wait("working")
    board.resume("working")
    wait_until(lambda: "ValueError: too late for the driver" in command("logs", "clerk"))
    assert "ZeroDivisionError" not in command("logs", "clerk")
