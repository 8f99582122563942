import os
import threading

import pytest

import tinyray
from tests.support import Puppet
from tinyray.util import ActorPool

pytestmark = [pytest.mark.portable, pytest.mark.usefixtures("session")]


def doubled(actor, value):
    return actor.run.remote(lambda x: 2 * x, value)


def test_map_keeps_the_order_and_drops_earlier_results():
    pool = ActorPool([Puppet.remote(), Puppet.remote()])
    pool.submit(doubled, 100)
    assert list(pool.map(doubled, range(5))) == [0, 2, 4, 6, 8]
    assert sorted(pool.map_unordered(doubled, range(5))) == [0, 2, 4, 6, 8]
    with pytest.raises(StopIteration):
        pool.get_next()


def test_a_slow_call_times_out_and_holds_up_only_the_ordered_results(board):
    pool = ActorPool([Puppet.remote(), Puppet.remote()])
    pool.submit(lambda actor, name: actor.run.remote(board.pause, name), "slow")
    pool.submit(doubled, 4)
    assert not pool.has_free() and pool.pop_idle() is None
    with pytest.raises(TimeoutError):
        pool.get_next(timeout=0)
    assert pool.get_next_unordered() == 8
    with pytest.raises(TimeoutError, match="given up"):
        pool.get_next(timeout=0, ignore_if_timedout=True)
    assert not pool.has_next()


@pytest.mark.processes
def test_a_dead_actor_leaves_and_its_values_wait_for_another():
    pool = ActorPool([actor := Puppet.remote()])
    with pytest.raises(ValueError, match="already"):
        pool.push(actor)
    pool.submit(lambda actor, code: actor.run.remote(os._exit, code), 1)
    pool.submit(doubled, 3)
    with pytest.raises(tinyray.exceptions.ActorDiedError):
        pool.get_next()
    with pytest.raises(tinyray.exceptions.RayActorError, match="no live actor"):
        pool.get_next()
    pool.push(Puppet.remote())
    assert pool.get_next() == 6


def test_a_value_that_waits_is_used_as_it_was_submitted():
    pool, batch, passed = ActorPool([Puppet.remote()]), [0], []

    def start(actor, value):
        passed.append(value)
        return actor.run.remote(lambda x: x, value[0])

    for number in range(3):
        batch[0] = number
        pool.submit(start, batch)
    pool.submit(start, with_lock := (3, threading.Lock()))
    assert [pool.get_next() for _ in range(4)] == [0, 1, 2, 3]
    assert passed[2] is batch and passed[3] is with_lock  # what has not changed keeps its identity


def test_a_value_that_cannot_be_started_fails_in_its_own_turn():
    pool = ActorPool([Puppet.remote()])
    for value in (1, threading.Lock(), 3):
        pool.submit(doubled, value)
    assert pool.get_next() == 2
    with pytest.raises(TypeError, match="lock"):
        pool.get_next()
    assert pool.get_next() == 6
