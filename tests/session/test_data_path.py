"""Reading and storing objects without the raylet, and views in forked children."""

import gc
import multiprocessing
import os

import numpy as np
import pytest

import tinyray
from tests.support import LARGE, Puppet, ends_while_gil_is_held, fetch, run, wait_until
from tinyray._objects.allocator import Allocator
from tinyray._objects.reserves import Reserves
from tinyray._process import syscalls
from tinyray.util import state


def used_bytes():
    return state.list_nodes()[0]["store"]["used_bytes"]


def test_a_worker_reads_and_stores_objects_while_the_driver_holds_its_gil(cluster, board, python):
    def work(refs):
        board.pause("ready")
        made = [tinyray.put(np.full(LARGE, mark, np.uint8)) for mark in range(5)]
        assert [tinyray.get(ref).sum() for ref in made] == [mark * LARGE for mark in range(5)]
        os.kill(pid, 9)
        return made, refs.sum()

    witness = python("-c", "import time; time.sleep(300)")
    pid = witness.pid
    actor = Puppet.remote()
    fetch(actor.run.remote(lambda: tinyray.put(bytes(LARGE)) and None))
    wait_until(lambda: fetch(actor.run.remote(lambda: bool(tinyray._api.worker.require().store._reserve))))
    ref = actor.run.remote(work, tinyray.put(np.ones(LARGE, np.uint8)))
    board.wait("ready")
    pidfd = syscalls.pidfd_open(pid)
    board.resume("ready")
    assert ends_while_gil_is_held(pidfd)
    os.close(pidfd)
    made, total = fetch(ref)
    assert total == LARGE
    assert [int(one[-1]) for one in fetch(made)] == [0, 1, 2, 3, 4]
    del made, ref
    wait_until(lambda: not used_bytes())


def test_an_object_that_a_worker_stored_by_itself_outlives_that_worker(cluster):
    actor = Puppet.remote()
    fetch(actor.run.remote(bytes, LARGE))
    wait_until(lambda: fetch(actor.run.remote(lambda: bool(tinyray._api.worker.require().store._reserve))))
    with cluster.faults.hold("CreateObject"):
        ref = actor.run.remote(np.full, LARGE, 7, np.uint8)
        assert tinyray.wait([ref], timeout=15)[0]
        tinyray.kill(actor, wait=True)
    others = [tinyray.put(np.zeros(LARGE)) for _ in range(3)]
    assert (fetch(ref) == 7).all()
    del ref, others
    wait_until(lambda: not used_bytes())


def test_a_view_keeps_its_bytes_when_its_reader_never_asked_the_raylet(cluster):
    actor = Puppet.remote()
    with cluster.faults.hold("PinObjects"):
        fetch(actor.keep.remote(tinyray.put(np.ones(LARGE, np.uint8))))
    wait_until(lambda: not state.list_nodes()[0]["store"]["objects"])
    later = [tinyray.put(np.full(LARGE, 2, np.uint8)) for _ in range(3)]
    assert (fetch(actor.kept.remote())[0] == 1).all()
    assert all((one == 2).all() for one in fetch(later))


def keeps_its_bytes_in_a_child(board):
    def check(array):
        board.pause("forked")
        os._exit(int((array != 1).any()))

    forking = multiprocessing.get_context("fork")
    child = forking.Process(target=check, args=(fetch(tinyray.put(np.ones(LARGE, np.uint8))),))
    child.start()
    gc.collect()
    wait_until(lambda: not any(row["object_size"] >= LARGE for row in state.list_objects()))
    later = [tinyray.put(np.full(LARGE, 2, np.uint8)) for _ in range(3)]
    board.resume("forked")
    child.join()
    return child.exitcode == 0 and len(later) == 3


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("where", ["driver", "task"])
def test_a_view_keeps_its_bytes_in_a_forked_child_and_is_freed_after_it(cluster, board, where):
    check = keeps_its_bytes_in_a_child
    assert check(board) if where == "driver" else fetch(run.remote(check, board))
    wait_until(lambda: not used_bytes())


def test_getting_objects_that_exist_lends_no_cpu(cluster):
    blocks = [tinyray.put(os.urandom(LARGE)) for _ in range(8)]
    pids = fetch([run.remote(lambda refs: fetch(refs) and os.getpid(), blocks) for _ in range(40)])
    assert len(set(pids)) <= 2


def test_a_burst_of_objects_goes_into_reserves_and_each_keeps_its_bytes(cluster):
    def burst():
        store, refs, used_a_reserve = tinyray._api.worker.require().store, [], False
        for number in range(200):
            refs.append(tinyray.put(np.full(110_000 + 100 * number, number, np.uint8)))
            used_a_reserve |= bool((burst := store._burst) and burst.next > burst.end - 32 * 110_000)
        assert used_a_reserve
        return refs

    for make in (burst, lambda: fetch(run.remote(burst))):
        kept = make()[::7]
        others = make()
        assert all((one == 7 * index).all() for index, one in enumerate(fetch(kept)))
    del kept, others
    wait_until(lambda: not used_bytes())


def test_bursts_that_each_leave_one_object_do_not_wander_through_the_store():
    reserves = Reserves(allocator := Allocator(1 << 30))
    for pin in range(20):
        offset, size = reserves.lend("client", pin, LARGE)
        assert (offset, size > LARGE) == (pin * LARGE, True)
        reserves.take_out("client", pin, offset, LARGE)
        reserves.give_back("client", pin)
    assert allocator.used == 20 * LARGE
    assert not reserves


def test_getting_a_list_of_small_values_one_by_one_asks_their_owner_once(cluster):
    owner = Puppet.remote()
    refs = fetch(owner.run.remote(lambda: [*map(tinyray.put, range(50)), tinyray.put(bytes(5000))]))
    assert fetch(refs[0]) == 0
    tinyray.kill(owner, wait=True)
    assert [fetch(ref) for ref in refs[:50]] == list(range(50))
    with pytest.raises(tinyray.exceptions.OwnerDiedError):
        fetch(refs[50])
