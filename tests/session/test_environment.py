import os
import random
import signal
import subprocess

import pytest

import tinyray
from tests.support import Puppet, fetch, run

pytestmark = pytest.mark.usefixtures("shutdown_after")


def test_workers_get_the_drivers_environment_directory_and_path(monkeypatch, tmp_path):
    def surroundings():
        import only_on_the_drivers_path

        return os.environ["GREETING"], os.getcwd(), only_on_the_drivers_path.VALUE

    (tmp_path / "library").mkdir()
    (tmp_path / "library" / "only_on_the_drivers_path.py").write_text("VALUE = 42")
    monkeypatch.syspath_prepend(tmp_path / "library")
    monkeypatch.setenv("GREETING", "caf\udce9 = $HOME")  # Not valid UTF-8.
    monkeypatch.chdir(tmp_path)
    tinyray.init(num_cpus=2)
    refs = [
        run.remote(surroundings),
        Puppet.remote().run.remote(surroundings),
        run.remote(lambda: fetch(run.remote(surroundings))),
    ]
    assert fetch(refs) == [("caf\udce9 = $HOME", str(tmp_path), 42)] * 3


def test_a_job_gets_its_own_environment_and_not_the_clusters(monkeypatch):
    from tinyray.cluster_utils import Cluster

    monkeypatch.setenv("ONLY_AT_FIRST", "stale")
    with Cluster(initialize_head=True, head_node_args={"num_cpus": 1}) as cluster:
        monkeypatch.delenv("ONLY_AT_FIRST")
        monkeypatch.setenv("ONLY_LATER", "fresh")
        with tinyray.init(address=cluster.address):
            environment = fetch(run.remote(lambda: dict(os.environ)))
    assert environment["ONLY_LATER"] == "fresh"
    assert "ONLY_AT_FIRST" not in environment


def test_workers_do_not_share_random_numbers():
    def draw():
        import numpy as np

        return random.random(), np.random.random()

    tinyray.init(num_cpus=2)
    first, second = fetch([Puppet.remote().run.remote(draw) for _ in range(2)])
    assert first[0] != second[0]
    assert first[1] != second[1]


def test_a_task_can_run_commands_with_ordinary_signals_and_exit_codes():
    def exit_codes():
        scripts = ["exit 3", "kill -INT $$", "kill -TERM $$"]
        return [subprocess.run(["sh", "-c", script]).returncode for script in scripts]

    tinyray.init(num_cpus=1)
    assert fetch(run.remote(exit_codes)) == [3, -signal.SIGINT, -signal.SIGTERM]


def test_cancel_works_for_a_driver_that_ignores_sigint(driver, board):
    def program():
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        tinyray.init(num_cpus=1)
        ref = run.remote(board.hang, "task")
        board.wait("task")
        tinyray.cancel(ref)
        return fetch(run.remote(int))

    assert driver(program).result() == 0


def thread_limit():
    return os.environ.get("OMP_NUM_THREADS")


def test_a_workers_thread_limit_is_its_whole_cpus_and_it_serves_no_other_limit(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    tinyray.init(num_cpus=4)
    for cpus, limit in [(1, "1"), (3, "3"), (0, "1"), (2.5, "2"), (0.5, "1"), (3, "3")]:
        assert fetch(run.options(num_cpus=cpus).remote(thread_limit)) == limit
    assert fetch(Puppet.options(num_cpus=2).remote().run.remote(thread_limit)) == "2"
    assert fetch(run.remote(lambda: fetch(run.options(num_cpus=2).remote(thread_limit)))) == "2"
    assert thread_limit() is None


def test_the_users_own_thread_limit_stands(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    tinyray.init(num_cpus=1)
    own = {"env_vars": {"OMP_NUM_THREADS": "5"}}
    assert fetch([run.remote(thread_limit), run.options(runtime_env=own).remote(thread_limit)]) == ["7", "5"]
