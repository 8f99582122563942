import logging
import os
import signal

import pytest

import tinyray
from tests.support import Puppet, UserError, echo, error_of, fail, fetch, run, wait_until

pytestmark = pytest.mark.usefixtures("shutdown_after")


def warnings_about(caplog, text):
    return [r.getMessage() for r in caplog.records if r.levelno == logging.WARNING and text in r.getMessage()]


def test_a_failure_is_printed_once_when_nobody_can_fetch_it(caplog):
    tinyray.init(num_cpus=1)
    echo.remote(fail.remote("the ledger is locked"))
    (message,) = wait_until(lambda: warnings_about(caplog, "ledger"))
    assert message.startswith("fail failed, and nobody fetched")
    assert "raise UserError(message)" in message
    tinyray.shutdown()
    assert len(warnings_about(caplog, "ledger")) == 1


def test_a_failure_that_is_held_but_never_fetched_is_printed_at_the_end(caplog):
    tinyray.init(num_cpus=1)
    ref = fail.remote("held")
    tinyray.wait([ref])
    assert not warnings_about(caplog, "held")
    tinyray.shutdown()
    assert len(warnings_about(caplog, "held")) == 1


def test_many_equal_failures_are_counted(caplog):
    tinyray.init(num_cpus=1)
    tinyray.wait([fail.remote() for _ in range(120)], num_returns=120)
    tinyray.shutdown()
    messages = warnings_about(caplog, "boom")
    assert len(messages) == 3
    assert "100 times" in messages[-1]


def test_what_was_fetched_cancelled_or_killed_is_not_printed(caplog, board):
    tinyray.init(num_cpus=2)
    error_of(fail.remote())
    error_of(echo.remote(fail.remote()))
    assert fetch(run.remote(lambda refs: str(error_of(refs[0])), [fail.remote()]))
    with pytest.raises(UserError), tinyray.nursery():
        fail.remote()
    actor, task = Puppet.remote(), run.remote(board.hang, "running")
    call = actor.run.remote(board.hang, "running")
    board.wait("running", 2)
    tinyray.cancel(task)
    tinyray.kill(actor)
    tinyray.wait([task, call], num_returns=2)
    tinyray.shutdown()
    assert not warnings_about(caplog, "nobody fetched")


@pytest.mark.parametrize("kind", ["task", "call"])
def test_a_retry_after_a_crash_is_a_warning(caplog, board, kind):
    def crash_once():
        board.post("runs")
        if board.count("runs") == 1:
            os.kill(os.getpid(), signal.SIGKILL)

    tinyray.init(num_cpus=1)
    target = run if kind == "task" else Puppet.options(max_restarts=1, max_task_retries=1).remote().run
    fetch(target.remote(crash_once))
    (message,) = wait_until(lambda: warnings_about(caplog, "is run again"))
    assert "SIGKILL" in message


def test_a_restart_after_a_crash_is_a_warning_even_if_no_call_fails(caplog):
    tinyray.init(num_cpus=1)
    actor = Puppet.options(max_restarts=2, max_task_retries=-1).remote()
    fetch(actor.run.remote(os.getpid))
    tinyray.kill(actor, no_restart=False, wait=True)
    os.kill(fetch(actor.run.remote(os.getpid)), signal.SIGKILL)
    (message,) = wait_until(lambda: warnings_about(caplog, "is restarted"))
    assert message.startswith("actor Puppet is restarted (restart 2)")
    assert "SIGKILL" in message
