import itertools
import os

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
