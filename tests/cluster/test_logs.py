import logging
import os
import sys

import tinyray
from tests.cluster.hosts import command
from tests.support import Puppet, fetch, wait_until
from tinyray._node import logs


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
