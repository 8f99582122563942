"""A failed call says whether it may have run."""

import tinyray
from tests.support import Puppet, error_of


def test_only_a_call_that_was_sent_may_have_run(session, board):
    actor = Puppet.remote()
    running = actor.run.remote(board.pause, "call")
    board.wait("call")
    tinyray.kill(actor)
    after_the_order = actor.pid.remote()
    assert error_of(running).may_have_run
    assert not error_of(after_the_order).may_have_run
    assert not error_of(actor.pid.remote()).may_have_run


def test_a_call_that_was_waiting_for_its_retry_may_have_run(session, board):
    def hang_when_restarted():
        if board.count("call"):
            board.pause("restart")

    actor = Puppet.options(max_restarts=1, max_task_retries=1).remote(hang_when_restarted)
    retried = actor.run.remote(board.pause, "call")
    board.wait("call")
    tinyray.kill(actor, no_restart=False)
    board.wait("restart")
    tinyray.kill(actor)
    assert error_of(retried).may_have_run
