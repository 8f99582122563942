import os
import signal

import pytest

import tinyray
from tests.support import (
    NEVER,
    Puppet,
    echo,
    error_of,
    fetch,
    free,
    freeze,
    hold_gil,
    is_reaped,
    run,
    wait_until,
)
from tinyray.exceptions import ActorDiedError

pytestmark = pytest.mark.usefixtures("cluster")


@pytest.mark.parametrize("state", ["idle", "stopped", "ignoring SIGTERM", "holding the GIL"])
def test_a_forced_kill_returns_with_the_process_reaped(board, state):
    def resist():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        board.post("resisting")
        hold_gil() if state == "holding the GIL" else board.hang("hung")

    actor = Puppet.remote(on_exit=lambda: board.post("exit hook"))
    pid = fetch(actor.pid.remote())
    if state == "stopped":
        freeze(pid)
    elif state != "idle":
        actor.run.remote(resist)
        board.wait("resisting")
    tinyray.kill(actor, wait=True)
    assert is_reaped(pid)
    assert board.count("exit hook") == 0
    assert error_of(actor.pid.remote()).death.cause == "killed"


def test_pending_calls_tell_how_the_actor_died(board):
    actor = Puppet.remote()
    refs = [actor.run.remote(board.hang, "call"), actor.pid.remote()]
    pid = board.wait("call")
    tinyray.kill(actor)
    for ref in refs:
        error = error_of(ref)
        assert isinstance(error, ActorDiedError)
        death = error.death
        assert (death.cause, death.step, death.confirmed) == ("killed", "sigkill", True)
        assert (death.signal, death.exit_code) == (signal.SIGKILL, None)
        assert 0 < death.seconds < NEVER
        assert is_reaped(pid)


def test_a_death_that_nobody_ordered_tells_its_cause():
    def death_after(function, *args):
        death = error_of(Puppet.remote().run.remote(function, *args)).death
        return death.cause, death.step, death.exit_code, death.signal

    assert death_after(os._exit, 7) == ("crashed", "none", 7, None)
    assert death_after(signal.raise_signal, signal.SIGUSR2) == ("crashed", "none", None, signal.SIGUSR2)
    assert death_after(lambda: tinyray.actor.exit_actor())[0] == "exited"
    assert error_of(Puppet.remote(lambda: 1 / 0).pid.remote()).death.cause == "constructor_failed"


def test_the_death_travels_with_the_error():
    actor = Puppet.remote()
    tinyray.kill(actor, wait=True)
    assert error_of(echo.remote(actor.pid.remote())).death.cause == "killed"


def test_repeated_and_late_kills_succeed_and_return_resources_once():
    bystander = Puppet.options(num_cpus=1).remote()
    victim = Puppet.options(num_cpus=1).remote()
    fetch([bystander.keep.remote("item"), victim.pid.remote()])
    killers = [run.options(num_cpus=0).remote(lambda a: tinyray.kill(a, wait=True), victim) for _ in range(3)]
    tinyray.kill(victim, wait=True)
    fetch(killers)
    wait_until(lambda: free("CPU") == 1)
    successor = Puppet.options(num_cpus=1).remote()
    fetch(successor.keep.remote("item"))
    for force in (True, False):
        tinyray.kill(victim, force=force, wait=True)
    assert fetch([bystander.kept.remote(), successor.kept.remote()]) == [["item"]] * 2
    assert free("CPU") == 0


def test_a_kill_after_a_crash_keeps_the_first_cause():
    actor = Puppet.remote()
    error_of(actor.run.remote(os._exit, 7))
    tinyray.kill(actor, wait=True)
    assert error_of(actor.pid.remote()).death.exit_code == 7


def test_a_kill_that_allows_a_restart_spares_the_next_incarnation(board):
    actor = Puppet.options(max_restarts=-1, max_task_retries=-1).remote(lambda: board.post("started"))
    for _ in range(5):
        pid = fetch(actor.pid.remote())
        tinyray.kill(actor, no_restart=False, wait=True)
        assert is_reaped(pid)
    fetch(actor.pid.remote())
    assert board.count("started") == 6


def test_an_actor_can_kill_itself():
    actor = Puppet.remote()
    pid = fetch(actor.pid.remote())
    assert error_of(actor.run.remote(lambda me: tinyray.kill(me, wait=True), actor)).death.cause == "killed"
    assert is_reaped(pid)
