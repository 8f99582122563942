import asyncio
import os
import pickle
import signal
import time

import numpy
import pytest

import tinyray
from tests.state.looking import command, command_json, run_once, task_id
from tests.support import (
    LARGE,
    NEVER,
    PATIENCE,
    Puppet,
    echo,
    fail,
    fetch,
    freeze,
    is_reaped,
    run,
    wait_until,
)
from tinyray.util import state

pytestmark = pytest.mark.usefixtures("cluster")


def states(records):
    return sorted(record.state for record in records)


def test_nodes_and_jobs(cluster):
    context = tinyray.get_runtime_context()
    cluster.remove_node(cluster.add_node(num_cpus=1))
    head, other = state.list_nodes()
    assert (head.node_id, head.state, head.is_head_node) == (context.get_node_id(), "ALIVE", True)
    assert head.resources_total["CPU"] == head["resources_available"]["CPU"] == 2
    assert other.state == "DEAD"
    (job,) = state.list_jobs()
    assert (job.job_id, job.status, job.driver_pid) == (context.get_job_id(), "RUNNING", os.getpid())
    assert pickle.loads(pickle.dumps(job)) == job == state.get_job(job.job_id)
    with pytest.raises(AttributeError, match="driver_pid"):
        _ = job.driver_pdi


def test_a_worker_is_busy_then_blocked_then_idle(board):
    def parent():
        board.pause("parent")
        return tinyray.get(run.remote(board.pause, "child"))

    ref = run.remote(parent)
    pid = board.wait("parent")

    def worker():
        return state.list_workers(filters=[("pid", "=", pid)])[0]

    assert (worker().state, worker().resources, worker().running) == ("BUSY", {"CPU": 1}, ["run"])
    board.resume("parent")
    wait_until(lambda: worker().state == "BLOCKED")
    assert (worker().resources, worker().in_flight_tasks) == ({}, 1)
    board.resume("child")
    fetch(ref)
    wait_until(lambda: worker().state == "IDLE")


def test_a_worker_that_is_starting_has_a_pid(tmp_path):
    (tmp_path / "slow_setup.py").write_text("import time\ndef hook(): time.sleep(300)")
    setup = {"worker_process_setup_hook": "slow_setup.hook", "env_vars": {"PYTHONPATH": str(tmp_path)}}
    _ref = echo.options(runtime_env=setup).remote()
    (worker,) = wait_until(lambda: [w for w in state.list_workers() if w.pid])
    assert worker.state == "STARTING"
    assert not is_reaped(worker.pid)


def test_an_actor_is_dead_only_when_its_process_is_gone(board):
    actor = Puppet.options(name="slow").remote(on_exit=lambda: board.pause("hook"))
    pid = fetch(actor.pid.remote())
    tinyray.kill(actor, force=False, timeout=NEVER)
    board.wait("hook")
    (record,), (worker,) = state.list_actors(), state.list_workers()
    assert (record.state, record.pid, record.name, record.death_cause) == ("EXITING", pid, "slow", None)
    assert (worker.state, worker.exit.step) == ("EXITING", "exit_request")
    assert worker.exit.asked_by == f"a call of kill() in pid {os.getpid()}"
    assert NEVER - 60 < worker.exit.seconds_left <= NEVER
    board.resume("hook")
    wait_until(lambda: state.get_actor(record.actor_id).state == "DEAD")
    assert is_reaped(pid)
    assert state.get_actor(record.actor_id).death_cause.cause == "killed"
    assert state.list_workers() == []


def test_tasks_in_each_state(board):
    done, failed, crashed = echo.remote(), fail.remote(), run.options(max_retries=0).remote(os._exit, 3)
    tinyray.wait([done, failed, crashed], num_returns=3)
    running = run.options(num_cpus=2, name="hog").remote(board.hang, "hog")
    pid = board.wait("hog")
    queued, dependent, cancelled = echo.remote(), echo.remote(running), echo.remote()
    tinyray.cancel(cancelled)
    assert len(state.list_tasks()) == 7
    task = state.get_task
    assert task(done).state == "FINISHED"
    assert time.time() - 60 < task(done).start_time_ms / 1000 <= task(done).end_time_ms / 1000 < time.time()
    assert (task(failed).state, task(failed).error_type) == ("FAILED", "TASK_EXECUTION_EXCEPTION")
    assert "UserError: boom" in task(failed).error_message
    assert (task(crashed).error_type, task(cancelled).error_type) == ("WORKER_DIED", "TASK_CANCELLED")
    assert (task(running).state, task(running).name, task(running).worker_pid) == ("RUNNING", "hog", pid)
    assert (task(queued).state, task(queued).required_resources) == ("PENDING_NODE_ASSIGNMENT", {"CPU": 1})
    assert (task(dependent).state, task(dependent).missing_arguments) == (
        "PENDING_ARGS_AVAIL",
        [[0, running.hex()]],
    )
    assert task("0" * 48) is None
    counts = state.summarize_tasks()["cluster"]["summary"]["echo"]["state_counts"]
    assert counts == {"FINISHED": 1, "FAILED": 1, "PENDING_NODE_ASSIGNMENT": 1, "PENDING_ARGS_AVAIL": 1}


def test_each_attempt_has_a_record():
    tinyray.wait([fail.options(retry_exceptions=True, max_retries=2).remote()])
    assert [(t.attempt_number, t.state) for t in state.list_tasks()] == [(n, "FAILED") for n in (2, 1, 0)]


def test_an_attempt_that_lost_its_worker_has_a_record():
    tinyray.wait([run.options(max_retries=1).remote(os._exit, 1)])
    attempts = sorted((task.attempt_number, task.error_type) for task in state.list_tasks())
    assert attempts == [(0, "WORKER_DIED"), (1, "WORKER_DIED")]


def test_the_tasks_of_a_worker_outlive_it():
    pid = fetch(run_once.remote(lambda: fetch(echo.remote(os.getpid()))))
    wait_until(lambda: is_reaped(pid))
    (task,) = state.list_tasks(filters=[("name", "=", "echo")])
    assert (task.state, task.owner_pid) == ("FINISHED", pid)


def test_objects_and_what_holds_them():
    small, large = tinyray.put(1), tinyray.put(numpy.zeros(LARGE, "u1"))
    large_id, array = large.hex(), fetch(large)
    first, second = state.list_objects()
    assert (first.object_id, second.object_id) == (large_id, small.hex())
    assert (first.object_size > LARGE, first.pid, first.type) == (True, os.getpid(), "DRIVER")
    assert state.summarize_objects().cluster.total_objects == 2
    del small, large
    wait_until(lambda: [o.reference_type for o in state.list_objects()] == ["PINNED_IN_MEMORY"])
    del array
    wait_until(lambda: state.list_objects() == [])


def test_a_store_tells_memory_from_disk(cluster):
    cluster.add_node(num_cpus=1, resources={"small": 1}, object_store_memory=4 * LARGE)
    ref = run.options(resources={"small": 1}).remote(bytes, 8 * LARGE)
    tinyray.wait([ref])
    store = state.list_nodes()[1].store
    assert (store.objects, store.used_bytes, store.spilled_bytes // LARGE) == (1, 0, 8)


def test_placement_groups():
    tinyray.util.placement_group([{"CPU": 1}], name="fits").wait()
    tinyray.util.placement_group([{"CPU": 9}], name="huge")
    fits, huge = state.list_placement_groups()
    assert (fits.name, fits.state, huge.state) == ("fits", "CREATED", "PENDING")
    assert fits.bundles == [{"unit_resources": {"CPU": 1}, "node_id": tinyray.nodes()[0]["NodeID"]}]


def test_filters_and_limits():
    actors = [Puppet.options(name=f"a{n}", resources={"absent": 1}).remote() for n in range(3)]
    tinyray.kill(actors[0])
    wait_until(lambda: states(state.list_actors()) == ["DEAD", "PENDING_CREATION", "PENDING_CREATION"])
    found = state.list_actors(filters=[("state", "!=", "dead"), ("name", "!=", "a1")], limit=1)
    assert ([actor.name for actor in found], found.truncated, found.partial) == (["a2"], False, False)
    with pytest.warns(UserWarning, match="truncated to 2 of 3"):
        found = state.list_actors(limit=2)
    assert (len(found), found.total, found.truncated) == (2, 3, True)
    assert state.summarize_actors().cluster.summary["Puppet"].state_counts == {
        "DEAD": 1,
        "PENDING_CREATION": 2,
    }
    assert [actor["name"] for actor in command_json("list", "actors", "-f", "state=DEAD")] == ["a0"]
    assert "truncated to 1 of 3" in command("list", "actors", "--limit", 1).stderr


def test_more_tasks_than_a_process_reports_are_still_counted_and_found():
    refs = list(map(echo.options(resources={"absent": 1}).remote, range(10_050)))
    assert state.summarize_tasks().cluster.total_tasks == len(refs)
    assert state.get_task(refs[-1]).task_id == task_id(refs[-1])
    with pytest.warns(UserWarning, match="truncated to 100 of 10050"):
        assert [task.task_id for task in state.list_tasks()] == list(map(task_id, refs[:100]))
    with pytest.warns(UserWarning, match="50 records were not read"):
        assert state.list_tasks(filters=[("state", "=", "RUNNING")], timeout=PATIENCE).truncated


def test_a_summary_counts_every_call_that_an_async_actor_runs():
    @tinyray.remote(max_concurrency=150)
    class Sleeper:
        async def sleep(self):
            await asyncio.sleep(NEVER)

    actor = Sleeper.remote()
    _refs = [actor.sleep.remote() for _ in range(200)]
    expected = {"RUNNING": 150, "SUBMITTED_TO_WORKER": 50}
    wait_until(lambda: state.summarize_tasks().cluster.summary["Sleeper.sleep"].state_counts == expected)


@pytest.mark.parametrize("size", [0, 5])
def test_the_history_is_bounded(size):
    def many():
        fetch([echo.remote() for _ in range(20)])

    fetch(run.options(runtime_env={"env_vars": {"TINYRAY_HISTORY": str(size)}}).remote(many))
    assert len(state.list_tasks(filters=[("name", "=", "echo")])) == size


def test_a_hung_worker_is_named():
    actor = Puppet.remote()
    pid = fetch(actor.pid.remote())
    freeze(pid)
    with pytest.warns(UserWarning, match=rf"partial, without worker \w+ \(pid {pid}\)"):
        workers = state.list_workers()
    assert [(w.pid, w.in_flight_tasks) for w in workers] == [(pid, None)]
    assert workers.partial
    with pytest.raises(tinyray.exceptions.RaySystemError, match=str(pid)):
        state.list_workers(raise_on_missing_output=True)
    os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"filters": ("state", "=", "ALIVE")}, TypeError, "a list of"),
        ({"filters": [("state", ">", "A")]}, ValueError, "compares with"),
        ({"filters": [("stat", "=", "A")]}, ValueError, "no field 'stat'.*state"),
        ({"limit": 0}, ValueError, "limit"),
        ({"timeout": 0}, ValueError, "timeout"),
        ({"address": "unix:tinyray-that-nobody-has"}, ConnectionError, "cannot reach the head"),
    ],
)
def test_bad_input(arguments, error, words):
    with pytest.raises(error, match=words):
        state.list_nodes(**arguments)


def test_a_bad_history_size_fails_init(cluster, monkeypatch):
    tinyray.shutdown()
    monkeypatch.setenv("TINYRAY_HISTORY", "lots")
    with pytest.raises(ValueError, match="TINYRAY_HISTORY"):
        tinyray.init(cluster.address)


def test_a_call_on_a_dead_actor_says_so(cluster):
    actor = Puppet.remote()
    tinyray.kill(actor, wait=True)
    tinyray.wait([ref := actor.pid.remote()])
    task = state.get_task(ref)
    assert (task.error_type, "killed" in task.error_message) == ("ACTOR_DIED", True)
    assert state.get_actor(actor).state == "DEAD"
