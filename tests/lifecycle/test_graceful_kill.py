import atexit
import os
import signal
import threading
import time

import pytest

import tinyray
from tests.support import (
    NEVER,
    Puppet,
    ends_while_gil_is_held,
    error_of,
    fetch,
    free,
    freeze,
    hold_gil,
    is_pending,
    is_reaped,
    is_running,
    wait_until,
)
from tinyray._process import syscalls


def death_of(actor):
    return error_of(actor.pid.remote()).death


def test_a_graceful_kill_runs_the_hooks_and_does_not_wait_for_its_deadline(cluster, board):
    actor = Puppet.remote(lambda: atexit.register(board.post, "atexit"), lambda: board.post("shutdown"))
    pid = fetch(actor.pid.remote())
    tinyray.kill(actor, force=False, wait=True)
    assert is_reaped(pid)
    assert board.read("shutdown") == board.read("atexit") == [pid]
    death = death_of(actor)
    assert (death.cause, death.step, death.exit_code, death.signal) == ("killed", "exit_request", 0, None)


def test_a_hook_that_raises_still_lets_the_actor_exit(cluster, board):
    actor = Puppet.remote(lambda: atexit.register(board.post, "atexit"), lambda: 1 / 0)
    fetch(actor.pid.remote())
    tinyray.kill(actor, force=False, wait=True)
    assert death_of(actor).step == "exit_request"
    assert board.count("atexit") == 1


def test_a_users_thread_does_not_keep_an_actor_past_its_deadline(cluster):
    actor = Puppet.remote(lambda: threading.Thread(target=time.sleep, args=[NEVER], daemon=False).start())
    pid = fetch(actor.pid.remote())
    tinyray.kill(actor, force=False, timeout=0.3, wait=True)
    assert is_reaped(pid)


@pytest.mark.parametrize("stuck", ["in its hook", "in atexit", "with the GIL", "stopped"])
def test_the_deadline_escalates_to_sigkill(cluster, stuck):
    actor = Puppet.remote(
        on_start=lambda: stuck == "in atexit" and atexit.register(time.sleep, NEVER),
        on_exit=lambda: (
            stuck == "in atexit" or (hold_gil() if stuck == "with the GIL" else time.sleep(NEVER))
        ),
    )
    pid = fetch(actor.pid.remote())
    if stuck == "stopped":
        freeze(pid)
    started = time.monotonic()
    tinyray.kill(actor, force=False, timeout=0.3, wait=True)
    elapsed = time.monotonic() - started
    assert is_reaped(pid)
    death = death_of(actor)
    assert (death.cause, death.step, death.signal) == ("killed", "sigkill", signal.SIGKILL)
    assert 0.25 < death.seconds <= elapsed
    assert elapsed >= 0.3


@pytest.mark.parametrize("ending", ["kill", "last handle", "__ray_terminate__", "exit_actor"])
def test_kill_timeout_is_the_deadline_of_every_graceful_ending(shutdown_after, board, ending):
    tinyray.init(num_cpus=1, kill_timeout=0.5)
    actor = Puppet.remote(on_exit=lambda: board.hang("hook"))
    pid = fetch(actor.pid.remote())
    started = time.monotonic()
    if ending == "kill":
        tinyray.kill(actor, force=False)
    elif ending == "last handle":
        del actor
    elif ending == "__ray_terminate__":
        actor.__ray_terminate__.remote()
    else:
        actor.run.remote(lambda: tinyray.actor.exit_actor())
    wait_until(lambda: is_reaped(pid), timeout=4)  # Sooner than the default deadline.
    assert time.monotonic() - started >= 0.5
    assert board.count("hook") == 1


def test_the_deadline_fires_while_the_driver_holds_its_gil(cluster, board):
    actor = Puppet.remote(on_exit=lambda: board.hang("hook"))
    pidfd = syscalls.pidfd_open(fetch(actor.pid.remote()))
    try:
        tinyray.kill(actor, force=False, timeout=1)
        board.wait("hook")
        assert ends_while_gil_is_held(pidfd)
    finally:
        os.close(pidfd)


def test_the_timer_is_dropped_when_the_actor_exits_in_time(cluster):
    actor = Puppet.options(max_restarts=1, max_task_retries=-1).remote()
    fetch(actor.pid.remote())
    tinyray.kill(actor, no_restart=False, force=False, timeout=0.5, wait=True)
    pid = fetch(actor.pid.remote())
    assert fetch(actor.run.remote(lambda: time.sleep(0.7) or os.getpid())) == pid


@pytest.mark.parametrize("ending", ["kill", "exit_actor"])
def test_a_forced_kill_cuts_a_graceful_ending_short(cluster, board, ending):
    actor = Puppet.remote(on_exit=lambda: board.hang("hook"))
    fetch(actor.pid.remote())
    if ending == "kill":
        tinyray.kill(actor, force=False)
    else:
        actor.run.remote(lambda: tinyray.actor.exit_actor())
    pid = board.wait("hook")
    tinyray.kill(actor, wait=True)
    assert is_reaped(pid)
    assert death_of(actor).step == "sigkill"


def test_a_second_graceful_kill_does_not_put_off_the_deadline(cluster, board):
    actor = Puppet.remote(on_exit=lambda: board.hang("hook"))
    pid = fetch(actor.pid.remote())
    tinyray.kill(actor, force=False, timeout=0.5)
    tinyray.kill(actor, force=False, timeout=NEVER)
    wait_until(lambda: is_reaped(pid))


def test_the_name_is_free_at_once_and_the_resources_only_when_the_process_is_gone(cluster, board):
    options = Puppet.options(name="only", num_cpus=2)
    old = options.remote(on_exit=lambda: board.pause("hook"))
    pid = fetch(old.pid.remote())
    tinyray.kill(old, force=False)
    new = options.remote()
    old_was_gone = new.run.remote(is_reaped, pid)
    board.wait("hook")
    assert is_pending(old_was_gone)
    assert is_running(pid)
    assert free("CPU") == 0
    board.resume("hook")
    assert fetch(old_was_gone) is True
    assert fetch(tinyray.get_actor("only").pid.remote()) == fetch(new.pid.remote())
