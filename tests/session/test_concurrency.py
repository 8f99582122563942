import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

import tinyray
from tests.support import Puppet, echo, fetch, hold_gil, run
from tinyray.cluster_utils import Cluster

pytestmark = pytest.mark.usefixtures("shutdown_after")


def test_threads_share_a_session_and_an_actor():
    def work(thread):
        for number in range(100):
            payload = bytes([thread]) * (number * 900)  # Large enough to be sent in several pieces.
            refs = [echo.remote(payload), actor.run.remote(len, payload), tinyray.put(payload)]
            actor.keep.remote((thread, number))
            tinyray.wait(refs)
            assert fetch(refs) == [payload, len(payload), payload]

    tinyray.init(num_cpus=2)
    actor = Puppet.remote()
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(work, range(6)))
    items = fetch(actor.kept.remote())
    for thread in range(6):
        assert [number for who, number in items if who == thread] == list(range(100))


def test_a_blocked_thread_holds_up_no_other(board):
    tinyray.init(num_cpus=2)
    ref = run.remote(lambda: board.pause("task") or "done")
    with ThreadPoolExecutor(3) as threads:
        waiters = [threads.submit(fetch, ref) for _ in range(3)]
        board.wait("task")
        assert fetch(echo.remote(1)) == 1
        board.resume("task")
        assert [waiter.result() for waiter in waiters] == ["done"] * 3


def test_threads_inside_a_task_can_submit_and_get():
    def fan_out():
        with ThreadPoolExecutor(4) as threads:
            return list(threads.map(lambda number: fetch(echo.remote(number)), range(20)))

    tinyray.init(num_cpus=2)
    assert fetch(run.remote(fan_out)) == list(range(20))


def test_a_session_outlives_the_thread_that_started_it():
    def start():
        tinyray.init(num_cpus=1)
        actor = Puppet.remote()
        fetch(actor.keep.remote("before"))
        return actor

    with ThreadPoolExecutor(1) as thread:
        actor = thread.submit(start).result()
    assert fetch([Puppet.remote().keep.remote("new"), echo.remote(1)]) == [1, 1]
    assert fetch(actor.kept.remote()) == ["before"]


@pytest.mark.parametrize("library", [asyncio, trio])
def test_a_whole_session_runs_inside_an_event_loop(library):
    async def main():
        with tinyray.init(num_cpus=1):
            actor = Puppet.options(name="inside").remote()
            values = [fetch(echo.remote(1)), await tinyray.get_actor("inside").keep.remote("item")]
            tinyray.kill(actor, wait=True)
            return values

    assert (trio.run(main) if library is trio else asyncio.run(main())) == [1, 1]


def test_a_task_can_run_an_event_loop_of_its_own():
    async def main():
        return await echo.remote(1)

    tinyray.init(num_cpus=2)
    assert fetch(run.remote(lambda: asyncio.run(main()))) == 1
    assert fetch(run.remote(lambda: trio.run(main))) == 1


def test_a_held_gil_is_not_taken_for_a_death():
    with Cluster() as cluster:
        cluster.add_node(num_cpus=0, node_timeout=1, head_timeout=1.5)
        cluster.add_node(num_cpus=2)
        with tinyray.init(address=cluster.address):
            actor = Puppet.options(num_cpus=1).remote()
            fetch(actor.keep.remote("before"))
            busy = actor.run.remote(hold_gil, 2.5)
            hold_gil(2)
            fetch(busy)
            assert fetch(actor.kept.remote()) == ["before"]
            assert [node["Alive"] for node in tinyray.nodes()] == [True, True]
