import gc
import inspect
import os
import signal
import sys
import threading
import time

import numpy as np
import pytest

import tinyray
from tests.support import LARGE, NEVER, descendants, echo, error_of, fetch, run, state_of, wait_until
from tinyray import _boundary
from tinyray.exceptions import TaskCancelledError
from tinyray.util import state


def test_a_sigterm_handler_can_shut_a_busy_driver_down(driver, board):
    def program():
        def stop(*_):
            tinyray.shutdown()
            board.post("left", len(descendants()))
            raise SystemExit(0)

        tinyray.init(num_cpus=1)
        signal.signal(signal.SIGTERM, stop)
        while True:
            fetch([echo.remote(number) for number in range(300)])
            board.post("busy")

    program = driver(program)
    os.kill(board.wait("busy", 2), signal.SIGTERM)
    program.succeed()
    assert board.read("left") == [0]


def test_a_handler_for_any_signal_is_put_back_and_loses_no_reply(cluster):
    class Alarm(Exception):
        pass

    def ring(*_):
        if armed:
            armed.clear()
            raise Alarm

    def pester():
        while not done.wait(0.0005):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGRTMIN)

    armed, done, usual = [], threading.Event(), signal.signal(signal.SIGRTMIN, ring)
    refs, pesterer = [echo.remote(number) for number in range(3000)], threading.Thread(target=pester)
    fetch(echo.remote())
    pesterer.start()
    try:
        for start in range(0, 3000, 100):
            refs += [echo.remote(number) for number in range(start, start + 100)]
            try:
                armed.append(True)
                fetch(refs)
                armed.clear()
            except Alarm:
                pass
    finally:
        done.set()
        pesterer.join()
        assert signal.signal(signal.SIGRTMIN, usual) is ring
    assert fetch(refs) == [*range(3000)] * 2


def test_a_cancel_that_a_finalizer_swallows_is_delivered_again(cluster, board):
    class Slow:
        def __del__(self):
            board.hang("finalizing")

    def work():
        Slow()
        time.sleep(NEVER)

    ref = run.remote(work)
    pid = board.wait("finalizing")
    wait_until(lambda: state_of(pid) == "S")
    tinyray.cancel(ref)
    assert isinstance(error_of(ref), TaskCancelledError)


def test_a_cancelled_generator_leaves_nothing_in_the_store(cluster):
    @tinyray.remote
    def batches():
        batch = np.zeros(LARGE)
        while True:
            yield batch

    for _ in range(5):
        stream = batches.remote()
        next(stream)
        tinyray.cancel(stream)
        assert isinstance(error_of(stream.completed()), TaskCancelledError)
    del stream
    gc.collect()
    wait_until(lambda: not state.list_nodes()[0]["store"]["used_bytes"])


def test_the_collector_is_left_alone(cluster, monkeypatch):
    for name in ("enable", "disable"):
        monkeypatch.setattr(gc, name, lambda: pytest.fail("the collector was switched"))
    assert fetch([echo.remote(number) for number in range(100)]) == [*range(100)]


def test_a_finalizer_on_the_runtimes_own_thread_has_its_calls_queued_and_cannot_wait(cluster):
    refs, errors = [], []

    class Reservation:
        def __del__(self):
            refs.append(echo.remote(bytes(LARGE)))
            try:
                fetch(refs[0])
            except RuntimeError as error:
                errors.append(str(error))

    tinyray._api.worker.require().loop.call_soon(Reservation)
    wait_until(lambda: errors)
    assert "finalizer" in errors[0]
    assert fetch(refs[0]) == bytes(LARGE)


def test_a_child_that_is_forked_during_a_commit_has_its_signal_handlers(driver):
    def program():
        def fork():
            if (pid := os.fork()) == 0:
                signal.raise_signal(signal.SIGUSR1)
                os._exit(1)
            statuses.append(os.waitpid(pid, 0)[1])

        statuses, thread = [], threading.Thread(target=fork)
        signal.signal(signal.SIGUSR1, lambda *_: os._exit(0))
        with _boundary.commit:
            thread.start()
            thread.join()
        return statuses

    assert driver(program).result() == [0]


def test_an_actors_handler_can_wait_for_the_cluster_between_any_two_calls(cluster):
    @tinyray.remote
    class Beating:
        def __init__(self):
            self.beats = 0
            signal.signal(signal.SIGALRM, self.beat)

        def start(self):
            signal.setitimer(signal.ITIMER_REAL, 0.005)

        def beat(self, *_):
            self.beats += "CPU" in tinyray.cluster_resources()
            signal.setitimer(signal.ITIMER_REAL, 0.0005)

        def count(self):
            return self.beats

    actor = Beating.remote()
    fetch(actor.start.remote())
    wait_until(lambda: fetch([actor.count.remote() for _ in range(500)])[-1] > 100)
    tinyray.kill(actor)


def test_a_call_close_to_the_recursion_limit_fails_whole_and_loses_no_reply(cluster):
    def descend(levels):
        return descend(levels - 1) if levels else fetch(echo.remote("deep"))

    outcomes = set()
    room = sys.getrecursionlimit() - len(inspect.stack(0))
    for levels in range(room - 120, room):
        others = [echo.remote(number) for number in range(5)]
        try:
            outcomes.add(descend(levels))
        except RecursionError:
            outcomes.add("refused")
        assert fetch(others) == [0, 1, 2, 3, 4]
    assert outcomes == {"deep", "refused"}
