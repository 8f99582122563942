import atexit
import sys

import pytest

import tinyray
from tests.support import Puppet, error_of, fetch, run, wait_ended
from tinyray.exceptions import ActorDiedError

pytestmark = pytest.mark.portable


def with_exit_hooks(board, **options):
    def on_start():
        board.post("started")
        atexit.register(board.post, "hooks", "atexit")

    return Puppet.options(**options).remote(on_start, lambda: board.post("hooks", "__ray_shutdown__"))


def test_kill_fails_running_queued_and_later_calls(session, board):
    actor = Puppet.remote()
    done = actor.keep.remote("item")
    refs = [actor.run.remote(board.pause, "call"), actor.pid.remote()]
    board.wait("call")
    fetch(done)
    tinyray.kill(actor)
    for ref in refs:
        assert isinstance(error_of(ref), ActorDiedError)
    tinyray.kill(actor)
    assert isinstance(error_of(actor.pid.remote()), ActorDiedError)
    assert fetch(done) == 1


def test_a_borrower_can_kill_and_every_holder_learns_of_it(session, board):
    actor = Puppet.options(max_restarts=-1).remote()
    fetch(actor.pid.remote())
    waiting = actor.run.remote(board.pause, "call")
    fetch(run.remote(lambda actor: tinyray.kill(actor), actor))
    assert isinstance(error_of(waiting), ActorDiedError)
    assert isinstance(error_of(run.remote(lambda: tinyray.get(actor.pid.remote()))), ActorDiedError)


@pytest.mark.processes
def test_kill_skips_the_exit_hooks(session, board):
    actor = with_exit_hooks(board)
    pid = fetch(actor.pid.remote())
    tinyray.kill(actor)
    wait_ended(pid)
    assert board.read("hooks") == []


@pytest.mark.processes
@pytest.mark.parametrize("ending", ["last handle", "__ray_terminate__", "exit_actor"])
def test_a_graceful_ending_runs_each_exit_hook_once(session, board, ending):
    actor = with_exit_hooks(board)
    pid = fetch(actor.pid.remote())
    if ending == "last handle":
        del actor
    elif ending == "__ray_terminate__":
        actor.__ray_terminate__.remote()
    else:
        actor.run.remote(lambda: tinyray.actor.exit_actor())
    wait_ended(pid)
    assert sorted(board.read("hooks")) == ["__ray_shutdown__", "atexit"]


@pytest.mark.parametrize("leave", ["exit_actor", "sys.exit"])
def test_an_actor_that_chooses_to_exit_is_not_restarted(session, board, leave):
    actor = Puppet.options(max_restarts=-1).remote(lambda: board.post("started"))
    fetch(actor.pid.remote())
    leaving = actor.run.remote(lambda: sys.exit(0) if leave == "sys.exit" else tinyray.actor.exit_actor())
    after = actor.keep.remote("too late")
    assert isinstance(error_of(leaving), ActorDiedError)
    assert isinstance(error_of(after), ActorDiedError)
    assert board.count("started") == 1


def test_exit_actor_works_in_a_threaded_actor(session):
    actor = Puppet.options(max_concurrency=2).remote()
    assert isinstance(error_of(actor.run.remote(lambda: tinyray.actor.exit_actor())), ActorDiedError)


def test_terminate_waits_for_the_calls_before_it(session):
    actor = Puppet.remote()
    before = [actor.keep.remote(n) for n in range(20)]
    terminated = actor.__ray_terminate__.remote()
    assert fetch(before) == list(range(1, 21))
    assert isinstance(error_of(terminated), ActorDiedError)


def test_pending_calls_keep_an_actor_whose_last_handle_has_gone(session, board):
    actor = Puppet.remote(lambda: board.pause("constructor"), lambda: board.post("exit"))
    refs = [actor.keep.remote(n) for n in range(5)]
    del actor
    board.wait("constructor")
    board.resume("constructor")
    assert fetch(refs) == [1, 2, 3, 4, 5]
    del refs
    board.wait("exit")


def test_a_borrowed_handle_keeps_the_actor(session, board):
    holder, actor = Puppet.remote(), Puppet.remote(on_exit=lambda: board.post("exit"))
    fetch([actor.pid.remote(), holder.keep.remote(actor)])
    del actor
    fetch(Puppet.remote(on_exit=lambda: board.post("later actor ended")).pid.remote())
    board.wait("later actor ended")
    assert fetch(fetch(holder.kept.remote())[0].keep.remote("item")) == 1
    holder.forget.remote()
    board.wait("exit")
