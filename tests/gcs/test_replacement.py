"""Heads that are killed, frozen and cut off from their storage, all of them real processes."""

import contextlib
import functools
import os
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tinyray
from benchmarks.ports import reserved_port
from tests.gcs.servers import Server, require
from tests.support import (
    LARGE,
    NEVER,
    PATIENCE,
    Puppet,
    error_of,
    fetch,
    freeze,
    is_running,
    pinned_to,
    run,
    wait_ended,
    wait_until,
)
from tinyray.exceptions import ActorUnschedulableError, HeadUnreachableError, StorageUnavailableError
from tinyray.experimental import internal_kv as kv

pytestmark = pytest.mark.long

SECOND_DRIVER = """
import sys, time, tinyray
tinyray.init(sys.argv[1])
from tests.support import Puppet
actor = Puppet.options(num_cpus=0, resources={"kept": 0.01}).remote()
print(tinyray.get(actor.pid.remote()), flush=True)
time.sleep(300)
"""


def on(resource, **options):
    return Puppet.options(num_cpus=0, resources={resource: 0.01}, **options)


def crash(node):
    os.kill(node.pid, signal.SIGKILL)
    wait_ended(node.pid)


def live_nodes():
    return {node["NodeID"] for node in tinyray.nodes() if node["Alive"]}


def test_a_new_head_keeps_what_lives_and_finishes_what_was_under_way(host, board, tmp_path, monkeypatch):
    database = tmp_path / "gcs.db"
    options = ("--head", "--port", reserved_port(), "--storage", f"sqlite://{database}", "--node-timeout", 4)
    head = host.start(*options)
    kept, lost = (
        host.start("--address", head.address, "--resources", f'{{"{name}": 1}}') for name in ("kept", "lost")
    )
    monkeypatch.setenv("SECRET", "of-this-driver")
    tinyray.init(head.address, namespace="shared")
    assert tinyray.get_runtime_context().get_node_id() == head.id
    named = on("kept", name="named", lifetime="detached").remote()
    phoenix, mortal, victim, unknown = (on("kept", max_restarts=count).remote() for count in (1, 0, 1, 0))
    stubborn = on("kept", max_restarts=1).remote(on_exit=functools.partial(board.hang, "hook"))
    stranded = Puppet.options(max_restarts=1, **pinned_to(lost.id)).remote()
    actors = (named, phoenix, mortal, victim, unknown, stubborn, stranded)
    pid = dict(zip(actors, fetch([actor.pid.remote() for actor in actors]), strict=True))
    fetch(named.keep.remote("before"))
    slow = on("kept").remote(on_start=functools.partial(board.pause, "constructor"))
    waiting = on("later").remote()
    kv._internal_kv_put("key", "value")
    array = fetch(run.options(resources={"kept": 0.01}).remote(os.urandom, LARGE))
    large = run.options(resources={"kept": 0.01}).remote(bytes, array)
    assert fetch(large) == array
    with host.popen("-c", SECOND_DRIVER, head.address) as second_driver:
        second_jobs_actor = int(second_driver.stdout.readline())
        board.wait("constructor")
        tinyray.kill(stubborn, force=False, timeout=2)
        board.wait("hook")
        crash(head)
        second_driver.kill()

    # There is no head.
    crash(lost)
    os.kill(pid[phoenix], signal.SIGKILL)
    os.kill(pid[mortal], signal.SIGKILL)
    board.resume("constructor")
    assert fetch(named.keep.remote("between")) == 2
    with contextlib.closing(sqlite3.connect(database)) as connection, connection:
        assert b"of-this-driver".hex() not in "".join(connection.iterdump()).lower()
        forgotten = f"actors/{unknown._actor_ref.hex()}"
        assert connection.execute("DELETE FROM tinyray_records WHERE key = ?", (forgotten,)).rowcount == 1
    with ThreadPoolExecutor() as threads:
        killing = threads.submit(tinyray.kill, victim, wait=True)
        putting = threads.submit(tinyray.put, array)
        wait_ended(pid[stubborn])
        assert not killing.done()
        new_head = host.start(*options, "--resources", '{"later": 1}')
        killing.result(PATIENCE)
        assert not is_running(pid[victim])
        assert fetch(run.remote(len, putting.result(PATIENCE))) == LARGE

    assert tinyray.get_runtime_context().get_node_id() == new_head.id
    assert fetch(large) == array
    assert kv._internal_kv_get("key") == b"value"
    assert fetch(tinyray.get_actor("named").kept.remote()) == ["before", "between"]
    assert fetch(phoenix.pid.options(max_task_retries=1).remote()) != pid[phoenix]
    assert error_of(mortal.pid.remote()).death.signal == signal.SIGKILL
    assert error_of(stubborn.pid.remote()).death.cause == "killed"
    assert [fetch(slow.pid.remote())] == board.read("constructor")
    assert fetch(waiting.kept.remote()) == []
    wait_ended(pid[unknown], second_jobs_actor)
    wait_until(lambda: live_nodes() == {new_head.id, kept.id})
    wait_until(lambda: isinstance(error_of(stranded.pid.remote()), ActorUnschedulableError))
    tinyray.kill(named, wait=True)
    assert not is_running(pid[named])


def test_a_driver_that_outlives_its_node_is_warned_of_the_restarts_that_this_causes(host, tmp_path, caplog):
    options = ("--head", "--port", reserved_port(), "--storage", f"sqlite://{tmp_path}/gcs.db")
    head = host.start(*options)
    tinyray.init(head.address)
    actor = Puppet.options(max_restarts=1, max_task_retries=1).remote()
    first = fetch(actor.pid.remote())
    crash(head)
    wait_ended(first)
    host.start(*options)
    assert fetch(actor.pid.remote()) != first
    wait_until(lambda: "actor Puppet is restarted (restart 1)" in caplog.text)


def test_a_namespace_has_one_head_and_a_frozen_one_that_was_replaced_exits(host, tmp_path):
    require("redis-server")
    with Server("redis-server", tmp_path) as server:
        storage = ("--storage", server.url, "--storage-namespace")
        old = host.start_head(*storage, "blue")
        with tinyray.init(old.address, namespace="shared"):
            fetch(Puppet.options(name="named", lifetime="detached", max_restarts=1).remote().pid.remote())
        assert "another head is alive" in host.tinyray(
            "start", "--head", "--port", 0, *storage, "blue", status=1
        )
        green = host.start_head(*storage, "green")
        with (
            tinyray.init(green.address, namespace="shared"),
            pytest.raises(ValueError, match="no live actor"),
        ):
            tinyray.get_actor("named")

        freeze(old.pid)
        try:
            new = host.start_head(*storage, "blue")
        finally:
            os.kill(old.pid, signal.SIGCONT)
        wait_ended(old.pid)
        assert "another head has taken over" in old.log.read_text()
        with tinyray.init(new.address, namespace="shared"):
            assert fetch(tinyray.get_actor("named").kept.remote()) == []
        host.tinyray("stop")


def test_work_goes_on_without_storage_while_changes_wait_and_then_fail(host, tmp_path):
    require("redis-server")
    with Server("redis-server", tmp_path, "--requirepass", "hunter2") as server:
        secret = {"TINYRAY_STORAGE": server.url.replace("//", "//:hunter2@")}
        head = host.start_head(
            "--storage-namespace", "blue", "--head-timeout", 2, "--node-timeout", 2, env=secret
        )
        tinyray.init(head.address)
        actor, victim = Puppet.remote(), Puppet.remote()
        _, pid = fetch([actor.pid.remote(), victim.pid.remote()])
        kv._internal_kv_put("key", "value")
        server.kill()

        in_a_worker = actor.run.remote(kv._internal_kv_put, "other key", "value")
        with pytest.raises(StorageUnavailableError, match=f"Redis at 127.0.0.1:{server.port}"):
            tinyray.kill(victim)
        assert isinstance(error_of(in_a_worker), StorageUnavailableError)
        assert fetch([actor.keep.remote(1), run.remote(abs, -2)]) == [1, 2]
        assert (kv._internal_kv_get("key"), live_nodes()) == (b"value", {head.id})
        assert is_running(pid)

        server.start()
        wait_ended(pid)
        assert "hunter2" not in fetch(Puppet.remote().run.remote(lambda: str(os.environ)))
        assert "hunter2" not in head.log.read_text() + Path(f"/proc/{head.pid}/cmdline").read_text()
        tinyray.shutdown()
        host.tinyray("stop")


def test_a_head_of_another_cluster_refuses_the_node_and_says_why(host):
    options = ("--head", "--port", reserved_port(), "--head-timeout", NEVER)
    head = host.start(*options)
    node = host.start("--address", head.address)
    crash(head)
    host.start(*options)
    wait_ended(node.pid)
    assert "and the head there is of cluster" in node.log.read_text()


def test_without_a_head_a_kill_raises_at_the_head_timeout(host):
    head = host.start_head("--head-timeout", 2)
    tinyray.init(head.address)
    actor = Puppet.remote()
    crash(head)
    with pytest.raises(HeadUnreachableError, match="within 2 s"):
        tinyray.kill(actor)


def test_the_head_is_replaced_under_load_with_no_action_of_the_autoscaler(python):
    require("redis-server")
    arguments = ("--rounds", 1, "--storage", "redis", "--limit", NEVER)
    program = python("-m", "benchmarks.head_replacement", *arguments)
    wait_until(lambda: not is_running(program.pid), 6 * PATIENCE)
    assert "exact counts and no autoscaler action" in program.succeed().stdout
