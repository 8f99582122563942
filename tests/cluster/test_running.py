"""Programs and commands on one pair of nodes from `tinyray start`."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

import tinyray
from tests.support import LARGE, Puppet, echo, fetch, run, wait_until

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
