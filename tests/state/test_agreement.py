"""Every view against the kernel's, while a job whose workers wait for 90 tasks is stopped."""

import json
import os
import signal
import time
from collections import Counter

import tinyray
from tests.state.looking import command_json, read_url, scrape, why
from tests.support import NEVER, Puppet, descendants, fetch, freeze, is_reaped, parent_of, run, wait_until
from tinyray.util import state

STATES = ("STARTING", "IDLE", "BUSY", "BLOCKED", "EXITING")


def every_view(url):
    """Each worker's pid, state and in-flight tasks, once all the views have been found to agree."""

    def facts(workers):
        return {worker["pid"]: (worker["state"], worker["in_flight_tasks"]) for worker in workers}

    api = facts(state.list_workers())
    (pool,) = command_json("dump")["pools"]
    assert facts(pool["workers"]) == api
    assert facts(command_json("list", "workers")) == api
    wait_until(lambda: facts(json.loads(read_url(url, "/api/state"))["workers"]) == api)  # it reuses a survey
    counts, metrics = Counter(worker_state for worker_state, _ in api.values()), scrape(url)
    assert Counter({name: metrics["tinyray_workers", name] for name in STATES}) == counts
    assert len([w for w in pool["workers"] if w["worker_id"] in pool["idle_workers"]]) == counts["IDLE"]
    return api


def test_the_views_agree_while_a_job_with_90_tasks_in_flight_is_stopped(cluster, dashboard, driver, board):
    address = cluster.address

    def leave_90_tasks():
        for _ in range(90):
            run.remote(board.hang, "children")
        board.post("owner")

    def job():
        tinyray.init(address)
        actor = Puppet.remote()
        fetch(run.options(num_cpus=0).remote(leave_90_tasks))
        board.post("actor", fetch(actor.pid.remote()))
        time.sleep(NEVER)

    program = driver(job)
    owner, actor = board.wait("owner"), board.wait("actor")
    children = board.wait("children", 1), board.wait("children", 2)
    spawner = parent_of(owner)
    running = {owner: ("IDLE", 90), actor: ("BUSY", 0), **dict.fromkeys(children, ("BUSY", 0))}
    wait_until(lambda: state.list_workers(filters=[("pid", "=", owner), ("state", "=", "IDLE")]))
    assert every_view(dashboard) == running
    assert descendants(spawner) == set(running)
    pending = state.list_tasks(filters=[("owner_pid", "=", owner)])
    assert Counter(task.state for task in pending) == {"RUNNING": 2, "PENDING_NODE_ASSIGNMENT": 88}
    why(owner, "owns 90 in-flight tasks")

    freeze(spawner)  # it delivers the kills, so the ending stands still halfway
    try:
        program.kill()
        wait_until(lambda: {worker.state for worker in state.list_workers()} == {"EXITING"})
        exiting = every_view(dashboard)
        assert {pid: found for pid, (found, _) in exiting.items()} == dict.fromkeys(running, "EXITING")
        assert descendants(spawner) == set(running)
        assert {(w.exit.asked_by, w.exit.step) for w in state.list_workers()} == {
            ("the end of its job", "sigkill")
        }
        wait_until(lambda: [a.state for a in state.list_actors()] == ["EXITING"])
        assert [j.status for j in state.list_jobs(filters=[("driver_pid", "=", program.pid)])] == ["STOPPING"]
    finally:
        os.kill(spawner, signal.SIGCONT)

    while listed := {worker.pid for worker in state.list_workers()}:
        assert all(is_reaped(pid) for pid in running if pid not in listed)
    assert every_view(dashboard) == {}
    assert descendants(spawner) == set()
    wait_until(lambda: [a.state for a in state.list_actors()] == ["DEAD"])
    assert state.list_tasks() == []
