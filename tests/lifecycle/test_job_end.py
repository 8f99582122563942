import os
import signal
import time

import pytest

import tinyray
from tests.support import (
    NEVER,
    Puppet,
    UserError,
    descendants,
    echo,
    error_of,
    fetch,
    free,
    freeze,
    hold_gil,
    is_reaped,
    run,
    state_of,
    wait_ended,
    wait_until,
)
from tinyray.util.state import resource_demand

EXIT_CODES = {
    "return": {0},
    "exception": {1},
    "shutdown": None,
    "Ctrl-C": {-signal.SIGINT},
    "SIGTERM": {-signal.SIGTERM, 128 + signal.SIGTERM},
    "SIGKILL": {-signal.SIGKILL},
}


def busy_job(board, ending, **init_options):
    """A program whose actor and whose task each wait for 90 tasks of their own."""

    def submit_and_wait():
        refs = [run.remote(board.hang, "workers") for _ in range(90)]
        board.post("workers")
        tinyray.get(refs)

    def program():
        tinyray.init(**init_options)
        actor = Puppet.options(max_restarts=-1).remote(on_exit=hold_gil)
        refs = [actor.run.remote(submit_and_wait), run.options(num_cpus=0).remote(submit_and_wait)]
        board.wait("workers", 4)
        board.pause("ready")
        if ending == "exception":
            raise UserError
        if ending == "shutdown":
            tinyray.shutdown()
            board.hang("shut down")
        return len(refs)

    return program


def end(program, board, ending):
    if ending == "Ctrl-C":
        program.press_ctrl_c()
    elif ending.startswith("SIG"):
        os.kill(program.pid, signal.Signals[ending])
    else:
        board.resume("ready")
    if ending == "shutdown":
        board.wait("shut down")
    else:
        assert program.wait() in EXIT_CODES[ending], program.stderr


@pytest.mark.parametrize("ending", EXIT_CODES)
def test_an_embedded_cluster_ends_with_its_job(driver, board, tmp_path, ending):
    job = busy_job(board, ending, num_cpus=2, kill_timeout=NEVER)
    program = driver(job, cwd=tmp_path, env={"TMPDIR": str(tmp_path), "HOME": str(tmp_path)})
    board.wait("ready")
    processes = descendants(program.pid)
    assert processes >= set(board.read("workers"))
    end(program, board, ending)
    if not ending.startswith("SIG"):
        assert all(map(is_reaped, processes))
    wait_ended(*processes)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("ending", EXIT_CODES)
def test_a_job_ends_on_a_cluster_that_lives_on_and_other_jobs_are_untouched(cluster, driver, board, ending):
    bystander = Puppet.remote()
    call = bystander.run.remote(board.pause, "bystander")
    task = run.options(num_cpus=0, max_retries=0).remote(board.pause, "bystander")
    program = driver(busy_job(board, ending, address=cluster.address))
    board.wait("ready")
    end(program, board, ending)
    wait_until(lambda: all(map(is_reaped, board.read("workers"))))
    wait_until(lambda: free("CPU") == 2 and resource_demand() == [])
    assert all(map(is_reaped, board.read("workers")))
    board.resume("bystander")
    assert fetch([call, task, echo.options(num_cpus=2).remote()]) == [None] * 3


def test_only_detached_actors_outlive_their_job(cluster, driver, board):
    def program(address=cluster.address):
        tinyray.init(address=address, namespace="shared")
        actors = [
            Puppet.options(name="owned").remote(),
            Puppet.options(name="free", lifetime="detached").remote(),
        ]
        fetch([actor.keep.remote("item") for actor in actors])
        board.pause("ready")

    program = driver(program)
    board.wait("ready")
    owned, detached = tinyray.get_actor("owned"), tinyray.get_actor("free")
    call = owned.run.remote(board.hang, "call")
    board.wait("call")
    board.resume("ready")
    program.succeed()
    assert error_of(call).death.cause == "job_ended"
    with pytest.raises(ValueError):
        tinyray.get_actor("owned")
    assert fetch(detached.kept.remote()) == ["item"]
    assert fetch(detached.run.remote(lambda: fetch(echo.remote("can still submit")))) == "can still submit"


def test_a_driver_gets_an_error_when_its_cluster_is_killed(driver, board):
    def host():
        from tinyray.cluster_utils import Cluster

        cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "head_timeout": 1})
        board.post("address", cluster.address)
        time.sleep(NEVER)

    def guest():
        tinyray.init(address=board.wait("address"))
        try:
            fetch(run.remote(board.hang, "task"))
        except (tinyray.exceptions.RayError, ConnectionError) as error:
            return type(error).__name__

    host, guest = driver(host), driver(guest)
    pid = board.wait("task")
    host.kill()
    assert guest.result() not in (None, "GetTimeoutError")
    wait_ended(pid)


def test_shutdown_does_not_wait_for_a_stopped_worker_with_unread_input(driver):
    def program():
        tinyray.init(num_cpus=1, kill_timeout=NEVER)
        actor = Puppet.remote()
        freeze(fetch(actor.pid.remote()))
        for _ in range(200):
            actor.keep.remote(bytes(90_000))
        tinyray.shutdown()
        return sorted(descendants())

    assert driver(program).result() == []


def test_shutdown_does_not_wait_for_a_worker_that_is_halfway_through_its_results(driver, board):
    def program():
        tinyray.init(num_cpus=1, kill_timeout=NEVER)
        actor = Puppet.remote()
        actor.run.remote(board.pause, "gate")
        refs = [actor.run.remote(lambda: board.post("made") or bytes(90_000)) for _ in range(200)]
        board.wait("gate")
        tinyray.wait(refs, timeout=0.2)  # Lets the calls reach the worker.
        board.pause("submitted")
        tinyray.shutdown()
        return len(refs), sorted(descendants())

    program = driver(program)
    board.wait("submitted")
    freeze(program.pid)  # With nobody reading, the worker's socket fills in the middle of a result.
    board.resume("gate")
    worker = board.wait("made", 2)
    wait_until(lambda: state_of(worker) == "S")
    freeze(worker)
    os.kill(program.pid, signal.SIGCONT)
    board.resume("submitted")
    assert program.result() == [200, []]
