import time

import pytest

import tinyray
from tests.support import Puppet, error_of, fetch, pinned_to, run, wait_until
from tinyray._observe.why import explain
from tinyray.exceptions import DeadlockError, GetTimeoutError


@tinyray.remote
class Philosopher:
    def __init__(self, selfish=False):
        if selfish:
            tinyray.get(tinyray.get_runtime_context().current_actor.ping.remote())

    def ask(self, other, board=None, through_a_task=False):
        if board:
            board.post("seated")
            board.wait("seated", 2)
        if through_a_task:
            return tinyray.get(run.remote(lambda: tinyray.get(other.ping.remote())))
        return tinyray.get(other.ping.remote())

    def ping(self):
        return "pong"


@tinyray.remote
class AsyncPhilosopher:
    async def block_on(self, other):
        return tinyray.get(other.ping.remote())

    async def wait_for(self, other):
        return await other.ping.remote()

    async def ping(self):
        return "pong"


def outcome(ref):
    try:
        return fetch(ref)
    except DeadlockError as error:
        return error


@pytest.mark.parametrize("through_a_task", [False, True])
def test_one_get_in_a_circle_across_nodes_raises_and_the_actors_live_on(cluster, board, through_a_task):
    near, far = Philosopher.remote(), Philosopher.options(**pinned_to(cluster.add_node().node_id)).remote()
    refs = [near.ask.remote(far, board, through_a_task), far.ask.remote(near, board)]
    error, answer = sorted(map(outcome, refs), key=lambda one: one == "pong")
    assert answer == "pong"
    assert str(error.cause).count("Philosopher.ask") == 2
    assert "return tinyray.get(other.ping.remote())" in str(error.cause)
    assert fetch([near.ping.remote(), far.ping.remote()]) == ["pong"] * 2


def test_an_actor_that_waits_for_itself(cluster, board):
    plain, threaded = Philosopher.remote(), Philosopher.options(max_concurrency=2).remote()
    blocking, awaiting = AsyncPhilosopher.remote(), AsyncPhilosopher.options(max_concurrency=1).remote()
    refs = [plain.ask.remote(plain), blocking.block_on.remote(blocking), awaiting.wait_for.remote(awaiting)]
    both_threads = [threaded.ask.remote(threaded, board) for _ in range(2)]
    born = Philosopher.remote(selfish=True).ping.remote()
    assert all(isinstance(error_of(ref), DeadlockError) for ref in refs)
    assert [outcome(ref) for ref in both_threads].count("pong") == 1
    assert "DeadlockError" in str(error_of(born))


def test_a_slow_chain_a_timeout_and_a_free_thread_are_no_deadlock(cluster):
    def with_timeout(actor):
        return tinyray.get(actor.pid.remote(), timeout=3.5)

    slow, asker, timed = Puppet.remote(), Puppet.remote(), Puppet.remote()
    threaded = Puppet.options(max_concurrency=2).remote()
    chain = asker.run.remote(lambda: tinyray.get(slow.run.remote(time.sleep, 3.5)))
    own = threaded.run.remote(lambda: tinyray.get(threaded.run.remote(time.sleep, 3.5)))
    assert isinstance(error_of(timed.run.remote(with_timeout, timed)), GetTimeoutError)
    assert fetch([chain, own]) == [None, None]


def test_why_follows_a_running_call_down_its_chain(cluster, board):
    inner = Puppet.remote()
    inner.run.options(name="innermost").remote(board.pause, "work")
    board.wait("work")
    ref = run.options(name="outer").remote(lambda: fetch(inner.pid.remote()))
    wait_until(lambda: "innermost is running" in explain(cluster.address, ref.hex(), 5)["explanation"])
    text = explain(cluster.address, ref.hex(), 5)["explanation"]
    assert "blocked in get() or wait() at" in text
    assert "Puppet.pid is queued" in text
    board.resume("work")
