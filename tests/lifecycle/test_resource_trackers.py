"""What a worker leaves to a resource tracker is unlinked when it goes, as after any Python process."""

import multiprocessing
import os
import signal
import subprocess
import sys
from multiprocessing import resource_tracker, shared_memory
from pathlib import Path

import pytest

import tinyray
from tests.support import NEVER, Puppet, descendants, fetch, freeze, is_reaped, parent_of, wait_ended


@pytest.fixture
def leave():
    def leave():
        block = shared_memory.SharedMemory(create=True, size=4096)
        lock = multiprocessing.get_context("spawn").Lock()
        sys.kept = block, lock
        return [f"/dev/shm/{block.name}", f"/dev/shm/sem.{lock._semlock.name[1:]}"]

    return leave


def existing(paths):
    return [path for path in paths if Path(path).exists()]


@pytest.mark.parametrize("ending", ["kill", "graceful kill", "shutdown"])
def test_shared_memory_and_semaphores_are_gone_when_their_worker_is(shutdown_after, leave, ending):
    tinyray.init(num_cpus=1)
    actor, bystander = Puppet.remote(), Puppet.remote()
    kept = fetch(bystander.run.remote(leave))
    paths, stray = fetch(actor.run.remote(lambda: (leave(), subprocess.Popen(["sleep", str(NEVER)]).pid)))
    assert existing(paths) == paths
    if ending == "shutdown":
        tinyray.shutdown()
        assert not existing(kept)
    else:
        tinyray.kill(actor, force=ending == "kill", wait=True)
        assert existing(kept) == kept
    assert not existing(paths) and is_reaped(stray)


@pytest.mark.parametrize("victim", ["driver", "spawner"])
def test_shared_memory_is_gone_after_sigkill_of_one_process(driver, board, leave, victim):
    def program():
        tinyray.init(num_cpus=1)
        actor = Puppet.remote()
        board.post("left", fetch([actor.run.remote(leave), actor.pid.remote()]))
        board.hang("ready")

    program = driver(program)
    paths, worker = board.wait("left")
    processes = descendants(program.pid)
    os.kill(program.pid if victim == "driver" else parent_of(worker), signal.SIGKILL)
    wait_ended(*processes)
    assert not existing(paths)


@pytest.mark.long
def test_joblibs_folders_go_with_their_worker(cluster):
    def start():
        import joblib
        import numpy

        sys.kept = parallel = joblib.Parallel(2, max_nbytes=1).__enter__()
        return parallel(joblib.delayed(lambda array: str(array.filename))(numpy.ones(100)) for _ in range(2))

    actor = Puppet.remote()
    folder = Path(fetch(actor.run.remote(start))[0]).parent
    assert folder.exists()
    tinyray.kill(actor, wait=True)
    assert not folder.exists()


@pytest.mark.parametrize("trouble", ["stopped", pytest.param("kept open", marks=pytest.mark.long)])
def test_a_tracker_in_trouble_ends_all_the_same(cluster, leave, trouble):
    def start():
        resource_tracker.ensure_running()
        return resource_tracker._resource_tracker._pid, resource_tracker.getfd(), os.getpid()

    actor = Puppet.remote()
    tracker, pipe, worker = fetch(actor.run.remote(start))
    if trouble == "stopped":
        paths = fetch(actor.run.remote(leave))
        freeze(tracker)
        tinyray.kill(actor, wait=True)
        assert not existing(paths)
    else:
        with open(f"/proc/{worker}/fd/{pipe}", "wb"):
            tinyray.kill(actor, wait=True)
    assert is_reaped(tracker)
