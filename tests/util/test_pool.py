import itertools
import os

import numpy as np
import pytest

import tinyray
from tests.support import PATIENCE, wait_ended
from tinyray.util.multiprocessing import Pool, TimeoutError

pytestmark = [pytest.mark.portable, pytest.mark.processes, pytest.mark.usefixtures("session")]


def test_the_maps_and_their_errors():
    with Pool(initializer=lambda value: os.environ.update(MARK=value), initargs=["set"]) as pool:
        assert pool.apply(os.getenv, ["MARK"]) == "set"
        assert pool.map(abs, range(0, -20, -1)) == list(range(20))
        assert pool.map(abs, []) == []
        assert pool.starmap(pow, [(2, 3), (3, 2)]) == [8, 9]
        assert sorted(pool.imap_unordered(abs, range(7), chunksize=2)) == list(range(7))
        assert list(itertools.islice(pool.imap(abs, itertools.count()), 5)) == list(range(5))
        assert isinstance(pool.apply(ValueError), ValueError)  # returned, not raised
        inverses = pool.imap(lambda x: 1 / x, [1, 0, 2], chunksize=3)
        assert next(inverses) == 1
        with pytest.raises(ZeroDivisionError):
            next(inverses)
        assert list(inverses) == [0.5]
        heard = []
        pool.map_async(abs, [-1, -2], callback=heard.append).wait(PATIENCE)
        failed = pool.map_async(int, "1xy", 1, heard.append, lambda error: heard.append(type(error)))
        with pytest.raises(ValueError):
            failed.get(PATIENCE)
        assert heard == [[1, 2], ValueError] and not failed.successful()
    with pytest.raises(ValueError, match="not running"):
        pool.map(abs, [1])
    with pytest.raises(ValueError, match="CPUs"):
        Pool(3)


def test_close_finishes_the_work_and_terminate_does_not(board):
    pool = Pool(1, maxtasksperchild=1)
    pids = pool.imap(lambda _: os.getpid(), range(3))
    pool.close()
    pool.join()
    pids = set(pids)
    assert len(pids) == 3
    with Pool(1) as pool:
        stuck = pool.apply_async(board.hang, ["stuck"])
        pids.add(board.wait("stuck"))
        with pytest.raises(TimeoutError):
            stuck.get(0)
    with pytest.raises(tinyray.exceptions.RayActorError):
        stuck.get(PATIENCE)
    wait_ended(*pids)


def test_arguments_are_captured_when_they_are_submitted(board):
    with Pool(1) as pool:
        pool.apply_async(board.pause, ["busy"])
        batch = [np.zeros(2)]
        results = [pool.apply_async(np.sum, batch), pool.map_async(np.sum, batch)]
        stream = pool.imap(np.sum, batch)
        batch[0] += 1
        board.resume("busy")
        assert [result.get(PATIENCE) for result in results] == [0, [0]]
        assert list(stream) == [0]


def test_a_global_that_the_process_has_not_changed_follows_the_sender():
    script = {"__name__": "script", "rate": 1, "seen": []}
    exec("def read(_): seen.append(rate); return seen", script)
    with Pool(1) as pool:
        assert pool.map(script["read"], [0]) == [[1]]
        script["rate"] = 2
        assert pool.map(script["read"], [0]) == [[1, 2]]


def test_a_crash_fails_only_the_call_that_was_running():
    with Pool(1, os.umask, [0o123]) as pool:
        crashed, after = pool.apply_async(os._exit, [1]), pool.apply_async(os.umask, [0])
        with pytest.raises(tinyray.exceptions.RayActorError):
            crashed.get(PATIENCE)
        assert after.get(PATIENCE) == 0o123


def test_an_initializer_that_fails_later_fails_the_calls(board):
    def once():
        board.post("started")
        assert board.count("started") == 1, "only once"

    with Pool(1, once, maxtasksperchild=1) as pool:
        pool.apply(int)
        with pytest.raises(tinyray.exceptions.RayActorError, match="only once"):
            pool.apply_async(int).get(PATIENCE)


def test_terminate_fails_what_waits(board):
    with Pool(1) as pool:
        stream = pool.imap(board.hang, itertools.repeat("stuck"))
        board.wait("stuck")
        waiting = pool.apply_async(int)
    pool.join()
    with pytest.raises(tinyray.exceptions.RayActorError):
        waiting.get(0)
    with pytest.raises(tinyray.exceptions.RayActorError):
        stream.next(0)


def test_a_callback_that_blocks_holds_up_no_other_result(board):
    with Pool(1) as pool:
        blocked = pool.apply_async(str, ["callback"], callback=board.pause)
        board.wait("callback")
        assert pool.apply_async(abs, [-1]).get(PATIENCE) == 1
        assert tinyray.put(2).future().result(PATIENCE) == 2
        assert not blocked.ready()
        board.resume("callback")
        assert blocked.get(PATIENCE) == "callback"


def test_an_array_from_the_store_arrives_writable():
    with Pool(1) as pool:
        doubled = pool.apply(lambda row: row.__imul__(2), [tinyray.get(tinyray.put(np.ones(2)))])
    assert doubled.flags.writeable and doubled.tolist() == [2, 2]
