import os
import signal
import subprocess
import time

import pytest

import tinyray
from tests.support import (
    NEVER,
    Puppet,
    descendants,
    error_of,
    fetch,
    is_reaped,
    is_running,
    parent_of,
    run,
    wait_ended,
    wait_until,
)

SLEEP = ["sleep", str(NEVER)]


@pytest.fixture
def start_strays(board):
    """A function that starts one process of each kind, and returns their ids."""

    def start():
        name = f"daemon of {os.getpid()}"
        if (child := os.fork()) == 0:
            os.setsid()
            if os.fork() == 0:
                board.hang(name)
            os._exit(0)
        os.waitpid(child, 0)
        orphan = subprocess.check_output(f"setsid sleep {NEVER} >/dev/null 2>&1 & echo $!", shell=True)
        return [
            subprocess.Popen(SLEEP).pid,
            subprocess.Popen(SLEEP, env={"PATH": os.environ["PATH"]}).pid,
            subprocess.Popen(SLEEP, start_new_session=True).pid,
            int(orphan),
            board.wait(name),
        ]

    return start


@pytest.mark.parametrize("ending", ["kill", "graceful kill", "crash"])
def test_what_an_actor_started_ends_with_it_and_with_no_other(cluster, start_strays, ending):
    actor, bystander = Puppet.remote(), Puppet.remote()
    strays, spared = fetch([actor.run.remote(start_strays), bystander.run.remote(start_strays)])
    assert all(map(is_running, strays))
    if ending == "crash":
        actor.run.remote(os._exit, 1)
    else:
        tinyray.kill(actor, force=ending == "kill")
    wait_until(lambda: all(map(is_reaped, strays)))
    fetch(bystander.pid.remote())
    assert all(map(is_running, spared))


def test_what_a_task_started_ends_with_a_forced_cancel(cluster, board, start_strays):
    ref = run.remote(lambda: (board.post("strays", start_strays()), time.sleep(NEVER)))
    strays = board.wait("strays")
    tinyray.cancel(ref, force=True)
    wait_until(lambda: all(map(is_reaped, strays)))


def test_a_stray_that_cannot_be_traced_ends_with_the_session(shutdown_after):
    script = f"setsid env -i sleep {NEVER} </dev/null >/dev/null 2>&1 & echo $!"
    tinyray.init(num_cpus=1)
    pid = int(fetch(run.remote(subprocess.check_output, script, shell=True)))
    assert is_running(pid)
    tinyray.shutdown()
    assert is_reaped(pid)


def test_a_child_can_opt_to_outlive_its_worker(shutdown_after):
    def start():
        marked = {**os.environ, "TINYRAY_OUTLIVE_WORKER": "1"}
        return [subprocess.Popen(SLEEP, start_new_session=True, env=env).pid for env in (marked, None)]

    tinyray.init(num_cpus=1)
    actor = Puppet.remote()
    survivor, stray = fetch(actor.run.remote(start))
    try:
        tinyray.kill(actor, wait=True)
        wait_ended(stray)
        fetch(Puppet.remote().pid.remote())
        assert is_running(survivor)
    finally:
        if is_running(survivor):
            os.kill(survivor, signal.SIGKILL)


def test_shutdown_leaves_the_drivers_own_children_alone(shutdown_after):
    with tinyray.init(num_cpus=1):
        running, finished = subprocess.Popen(SLEEP), subprocess.Popen(["sh", "-c", "exit 3"])
        fetch(run.remote(int))
    try:
        assert running.poll() is None
        assert finished.wait() == 3
    finally:
        running.kill()
        running.wait()


@pytest.mark.parametrize("victim", ["driver", "keeper", "spawner"])
def test_sigkill_of_any_one_process_leaves_no_orphan(driver, board, start_strays, victim):
    def program():
        tinyray.init(num_cpus=1)
        actor = Puppet.remote()
        fetch(actor.run.remote(start_strays))
        call = actor.run.remote(board.hang, "worker")
        board.pause("ready")
        if victim == "spawner":
            return type(error_of(call)).__name__
        return None

    program = driver(program)
    board.wait("ready")
    spawner = parent_of(board.wait("worker"))
    chain = {"spawner": spawner, "keeper": parent_of(spawner), "driver": program.pid}
    assert parent_of(chain["keeper"]) == program.pid
    processes = descendants(program.pid)
    os.kill(chain[victim], signal.SIGKILL)
    if victim == "spawner":
        wait_ended(*processes - {chain["keeper"]})
    if victim != "driver":
        board.resume("ready")
        assert program.result() == ("ActorDiedError" if victim == "spawner" else None)
    wait_ended(*processes)
