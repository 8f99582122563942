import os
import threading

import pytest

import tinyray
from tests.support import PATIENCE, Puppet, UserError, echo, error_of, fail, fetch, is_pending, run
from tinyray.exceptions import ActorDiedError

pytestmark = pytest.mark.portable


def test_each_actor_has_its_own_state(session):
    @tinyray.remote
    class Counter:
        def __init__(self, start, *, step):
            self.value, self.step = start, step

        def advance(self):
            self.value += self.step
            return self.value

    first, second = Counter.remote(0, step=1), Counter.remote(tinyray.put(10), step=echo.remote(5))
    assert isinstance(first, tinyray.actor.ActorHandle)
    assert fetch([actor.advance.remote() for actor in (first, second, first, second)]) == [1, 15, 2, 20]


def test_calls_run_in_order(session):
    actor = Puppet.remote()
    assert fetch([actor.keep.remote(n) for n in range(1000)]) == list(range(1, 1001))


def test_a_call_that_waits_for_an_argument_holds_back_later_ones(session, board):
    actor = Puppet.remote()
    actor.keep.remote(run.remote(lambda: board.pause("gate") or "first"))
    second = actor.keep.remote("second")
    assert is_pending(second)
    board.resume("gate")
    assert fetch(actor.kept.remote()) == ["first", "second"]


def test_each_caller_of_a_shared_handle_keeps_its_own_order(session):
    @tinyray.remote
    def call(actor, caller):
        tinyray.get([actor.keep.remote((caller, n)) for n in range(100)])

    actor = Puppet.remote()
    fetch([call.remote(actor, caller) for caller in "abc"])
    items = fetch(actor.kept.remote())
    for caller in "abc":
        assert [n for who, n in items if who == caller] == list(range(100))


def test_remote_never_blocks_behind_a_busy_actor(session, board):
    actor = Puppet.remote()
    actor.run.remote(board.pause, "busy")
    board.wait("busy")
    refs = [actor.run.remote(len, bytes(5000)) for _ in range(2000)]
    board.resume("busy")
    assert fetch(refs) == [5000] * 2000


def test_a_result_is_not_held_back_by_the_next_call(session, board):
    actor = Puppet.remote(lambda: board.pause("constructor"))
    quick, slow = actor.keep.remote("quick"), actor.run.remote(board.pause, "slow")
    board.resume("constructor")
    assert fetch(quick) == 1
    assert is_pending(slow)


def test_an_error_in_a_call_leaves_the_actor_and_its_state(session):
    actor = Puppet.remote()
    actor.keep.remote("before")
    assert isinstance(error_of(actor.run.remote(lambda: 1 / 0)), ZeroDivisionError)
    assert isinstance(error_of(actor.keep.remote(fail.remote())), UserError)
    assert fetch(actor.kept.remote()) == ["before"]


def test_a_failed_constructor_fails_every_call_with_its_message(session):
    for actor in (Puppet.remote(lambda: int("boom")), Puppet.remote(fail.remote("boom"))):
        for _ in range(2):
            error = error_of(actor.pid.remote())
            assert isinstance(error, ActorDiedError)
            assert "boom" in str(error)


def test_an_actor_can_create_actors_and_hand_them_out(session):
    parent = Puppet.remote()
    child = fetch(parent.run.remote(lambda: Puppet.remote()))
    assert fetch(child.keep.remote("item")) == 1


def test_method_sets_num_returns_and_options_override_it(session):
    @tinyray.remote
    class Splitter:
        @tinyray.method(num_returns=2)
        def pair(self):
            return 1, 2

    actor = Splitter.remote()
    assert fetch(actor.pair.remote()) == [1, 2]
    assert fetch(actor.pair.options(num_returns=1).remote()) == (1, 2)
    assert fetch(run.remote(lambda actor: tinyray.get(actor.pair.remote()), actor)) == [1, 2]


def test_inherited_static_and_class_methods_can_be_called(session):
    class Base:
        def inherited(self):
            return "inherited"

    @tinyray.remote
    class Derived(Base):
        @staticmethod
        def static(value):
            return value

        @classmethod
        def of_class(cls, value):
            return value

    actor = Derived.remote()
    refs = [actor.inherited.remote(), actor.static.remote(1), actor.of_class.remote(2)]
    assert fetch(refs) == ["inherited", 1, 2]


@pytest.mark.processes
def test_each_actor_has_a_process_and_runs_on_its_main_thread(session):
    actors = [Puppet.remote(), Puppet.remote()]
    assert len({os.getpid(), *fetch([actor.pid.remote() for actor in actors])}) == 3
    assert fetch(actors[0].run.remote(lambda: threading.current_thread() is threading.main_thread()))


def test_a_threaded_actor_runs_max_concurrency_calls_at_once(session, board):
    actor = Puppet.options(max_concurrency=3).remote()
    refs = [actor.run.remote(board.pause, "call") for _ in range(4)]
    board.wait("call", 3)
    assert is_pending(refs[-1])
    assert board.count("call") == 3
    board.resume("call")
    assert len(tinyray.wait(refs, num_returns=4, timeout=PATIENCE)[0]) == 4


def test_a_threaded_actor_can_wait_for_a_call_on_itself(session):
    actor = Puppet.options(max_concurrency=2).remote()
    assert fetch(actor.run.remote(lambda me: tinyray.get(me.keep.remote("item")), actor)) == 1
