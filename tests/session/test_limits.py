"""Past a limit there is a clear error, and the session lives on."""

import contextlib
import os
import resource
import time

import pytest
import trio

import tinyray
from tests.support import LARGE, Puppet, echo, error_of, fetch, run
from tinyray._model.recent import Recent
from tinyray._wire.waits import keep_forgetting


def outcome(ref):
    try:
        fetch(ref)
    except tinyray.exceptions.RayError as error:
        return str(error)
    return "ran"


def test_actors_past_the_descriptor_limit_fail_and_the_others_work(driver):
    def program():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        tinyray.init(num_cpus=2)
        actors = [Puppet.remote() for _ in range(30)]
        outcomes = [outcome(actor.pid.remote()) for actor in actors]
        for actor in actors:
            tinyray.kill(actor, wait=True)
        return outcomes, len(fetch(echo.remote(bytes(LARGE))))

    outcomes, size = driver(program).result()
    failures = [text for text in outcomes if text != "ran"]
    assert 0 < len(failures) < 25
    assert all("ulimit -n" in text for text in failures)
    assert size == LARGE


def test_tasks_make_do_with_the_worker_that_there_is(driver):
    def program():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        tinyray.init(num_cpus=2)
        fetch(echo.remote(1))
        while os.open(os.devnull, os.O_RDONLY) < 200:
            pass
        return [outcome(ref) for ref in [run.remote(time.sleep, 0.01) for _ in range(20)]]

    assert driver(program).result() == ["ran"] * 20


def test_a_process_with_no_descriptor_left_is_told_so_and_recovers(driver, board):
    @tinyray.remote
    class Announced:
        def __init__(self):
            board.post("started", True)

        def ping(self): ...

    def program():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        tinyray.init(num_cpus=2)
        actor = Announced.remote()
        board.wait("started")
        with contextlib.ExitStack() as files:
            with contextlib.suppress(OSError):
                while True:
                    files.callback(os.close, os.open(os.devnull, os.O_RDONLY))
            errors = [str(error_of(ref)) for ref in (actor.ping.remote(), echo.remote(1))]
        return errors, outcome(actor.ping.remote()), outcome(echo.remote(1))

    errors, *later = driver(program).result()
    assert all("too many open files" in text.lower() for text in errors)
    assert later == ["ran", "ran"]


@pytest.mark.parametrize(("seconds", "oldest"), [(130, 0), (250, 2000)])
async def test_all_but_a_thousand_endings_are_forgotten_within_minutes(autojump_clock, seconds, oldest):
    ended = Recent()
    ended.update(dict.fromkeys(range(3000)))
    with trio.move_on_after(seconds):
        await keep_forgetting(ended)
    assert list(ended) == list(range(oldest, 3000))
