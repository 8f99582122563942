"""What `explore` reports, and what it refuses."""

import asyncio
import bdb
import contextlib
import functools
import os
import pickle
import re
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from logging.handlers import QueueListener
from queue import SimpleQueue

import pytest
import trio

import tinyray
from tests.explore import applications
from tests.support import Puppet, UserError, echo, fail, fetch, run, wait_until
from tinyray import get
from tinyray.testing import ScheduleFailure, explore
from tinyray.testing._explore import scheduler, search, watchdog


def failure_of(scenario, **options):
    with pytest.raises(ScheduleFailure) as found:
        explore(scenario, **{"seed": 0} | options)
    return found.value


def test_the_trace_says_who_called_what_and_where_the_crash_fell():
    failure = failure_of(functools.partial(applications.retried_charge, False), crashes=1)
    story = "\n".join(failure.trace)
    calls = re.findall(
        r"checkout#1 calls Ledger.charge#\d\('order 1', False\) at applications.py:\d+|CRASH", story
    )
    assert [call == "CRASH" for call in calls] == [False, True, False]
    assert isinstance(failure, AssertionError)
    assert str(failure.__cause__) == "charged twice"
    assert f"--tinyray-seed={failure.seed}" in str(failure)
    assert pickle.loads(pickle.dumps(failure)).trace == failure.trace


def test_a_failure_that_needs_no_switch_is_shrunk_to_one_trace():
    def scenario():
        actor = Puppet.remote()
        get([run.remote(lambda: get(actor.keep.remote(1))) for _ in range(3)])
        raise UserError

    assert len({tuple(failure_of(scenario, seed=seed).trace) for seed in range(4)}) == 1


def test_a_run_with_too_many_switches_to_spell_out_is_replayed_too(monkeypatch):
    monkeypatch.setattr(search, "_MOST_SWITCHES_IN_SEED", -1)
    scenario = functools.partial(applications.reader_lapped_in_a_ring_buffer, False)
    failure = failure_of(scenario, runs=500)
    assert failure_of(scenario, seed=failure.seed).trace == failure.trace


def test_an_error_that_escapes_is_the_cause():
    assert isinstance(failure_of(lambda: get(fail.remote())).__cause__, UserError)


def test_a_deadlock_says_who_waits_for_what():
    failure = failure_of(lambda: get(echo.options(num_gpus=1).remote()), nodes=[{"num_cpus": 1}])
    assert "deadlocked" in str(failure)
    assert re.search(r"the driver waits for echo#1 at test_failures.py:\d+", str(failure))
    assert re.search(r"echo#1 waits for the resources .*GPU", str(failure))


@pytest.mark.parametrize("step", [lambda: time.sleep(1), lambda: get(echo.remote()), lambda: None])
def test_a_run_that_never_ends_fails(step, monkeypatch):
    monkeypatch.setattr(scheduler, "MOST_STEPS", 500)
    monkeypatch.setattr(watchdog, "BUSY_SECONDS", 0.3)

    def scenario():
        while True:
            step()

    assert re.search("not end", str(failure_of(scenario)))


def test_state_that_outlives_a_run_is_pointed_out():
    calls = []
    assert "did not fail again" in str(failure_of(lambda: 1 / (calls.append(1) or len(calls) - 2)))


def in_executor():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(time.sleep, 1).result()


def wait_beside(listener):
    """A library's thread might be about to set the event, so this is no deadlock."""
    listener.start()
    listener.enqueue_sentinel()
    threading.Event().wait()


def swallowing():
    with contextlib.suppress(BaseException):
        threading.Thread(target=print).start()


@pytest.mark.parametrize("is_in_a_task", [False, True])
@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda: threading.Timer(1, print).start(), "thread"),
        (in_executor, "thread"),
        (swallowing, "thread"),
        (lambda: wait_beside(QueueListener(SimpleQueue())), "thread"),
        (lambda: trio.run(trio.to_thread.run_sync, print), "thread"),
        (lambda: asyncio.run(asyncio.open_connection("127.0.0.1", 1)), "real I/O"),
        (lambda: tinyray.util.placement_group([{"CPU": 1}]), "placement groups"),
    ],
)
def test_what_cannot_be_controlled_is_refused_with_its_line(action, words, is_in_a_task):
    with pytest.raises(RuntimeError, match=rf"cannot control.*{words}.* at test_failures.py:\d+"):
        explore(lambda: get(run.remote(action)) if is_in_a_task else action())


@pytest.mark.parametrize("timeout", [None, 0.1])
def test_real_io_that_blocks_is_refused_with_its_line(timeout, monkeypatch):
    monkeypatch.setattr(watchdog, "BLOCKED_SECONDS", 0.5)
    one, other = socket.socketpair()
    one.settimeout(timeout)

    def scenario():
        while True:
            with contextlib.suppress(TimeoutError):
                one.recv(1)
            tinyray.put(1)

    with one, other, pytest.raises(RuntimeError, match=r"blocked .* at test_failures.py:\d+, on real I/O"):
        explore(scenario)


@pytest.mark.parametrize(
    "options",
    [{"runs": 0}, {"crashes": -1}, {"seed": "1"}, {"seed": 10**25}, {"nodes": []}, {"crash_anything": 1.5}],
    ids=str,
)
def test_a_bad_argument_is_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        explore(lambda: None, **options)


@pytest.mark.parametrize("error", [bdb.BdbQuit(), pytest.exit.Exception()])
def test_quitting_a_debugger_in_a_task_ends_the_search(error):
    def stop():
        raise error

    with pytest.raises(type(error)):
        explore(lambda: tinyray.wait([run.remote(stop)]))


def test_a_scenario_that_needs_arguments_is_refused():
    with pytest.raises(TypeError, match="no arguments"):
        explore(lambda fixed: None)


def test_work_that_is_left_over_is_ended_and_the_originals_are_put_back():
    @tinyray.remote
    class Waiter:
        async def wait(self):
            await (trio.sleep_forever() if trio.lowlevel.in_trio_run() else asyncio.Event().wait())

    def scenario():
        waiters = [Waiter.options(async_backend=name).remote() for name in ("asyncio", "trio")]
        refs = [waiter.wait.remote() for waiter in waiters for _ in range(3)]
        tinyray.wait([*refs, run.remote(time.sleep, 100)], timeout=1)

    threads = threading.enumerate()
    originals = time.sleep, threading.Lock, os.urandom
    explore(scenario, runs=3)
    assert (time.sleep, threading.Lock, os.urandom) == originals
    assert not tinyray.is_initialized()
    wait_until(lambda: {*threading.enumerate()} <= {*threads})


def test_a_real_session_goes_on_afterwards(session):
    actor = Puppet.remote()
    actor.keep.remote("real")
    explore(lambda: get(echo.remote()), runs=3)
    assert "session" in str(failure_of(lambda: get(actor.kept.remote())))
    assert fetch(actor.kept.remote()) == ["real"]


def test_ctrl_c_ends_the_search(driver):
    def main():
        explore(lambda: print("running", flush=True) or get(echo.remote()), runs=10**9)

    program = driver(main)
    wait_until(lambda: "running" in program.stdout, 60)
    program.press_ctrl_c()
    assert program.wait() != 0
    assert program.stderr.strip().endswith("KeyboardInterrupt")
