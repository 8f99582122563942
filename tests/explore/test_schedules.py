"""`explore` brings about all that a real cluster may do, and nothing else."""

import asyncio
import contextlib
import datetime
import random
import threading
import time
import uuid
from time import sleep

import numpy as np
import pytest
import trio

import tinyray
from tests.support import Puppet, UserError, echo, error_of, run
from tinyray import exceptions, get
from tinyray.testing import ScheduleFailure, explore

HOUR = 3600


def outcomes(scenario, runs=60, **options):
    seen = set()
    explore(lambda: seen.add(scenario()), runs=runs, seed=0, **options)
    return seen


@tinyray.remote
def send(actor, *items):
    get([actor.keep.remote(item) for item in items])


def test_callers_interleave_in_every_way_and_each_keeps_its_order():
    def scenario():
        actor = Puppet.remote()
        get([send.remote(actor, *"ab"), send.remote(actor, *"12")])
        return "".join(get(actor.kept.remote()))

    assert outcomes(scenario, 150) == {"ab12", "a1b2", "a12b", "1ab2", "1a2b", "12ab"}


def test_wait_gives_any_task_first_but_an_actors_calls_in_order():
    def first_of(remote):
        refs = [remote(number) for number in range(3)]
        return refs.index(tinyray.wait(refs)[0][0])

    assert outcomes(lambda: first_of(echo.remote)) == {0, 1, 2}
    assert outcomes(lambda: first_of(Puppet.remote().keep.remote), 20) == {0}


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize(("pauses", "expected"), [(False, {2}), (True, {1, 2})])
def test_an_async_actor_switches_at_an_await_and_nowhere_else(backend, pauses, expected):
    @tinyray.remote(async_backend=backend)
    class Counter:
        count = 0

        async def add(self):
            count = self.count
            tinyray.put(count)
            if pauses:
                await (trio if backend == "trio" else asyncio).sleep(0)
            self.count = count + 1
            return self.count

    def scenario():
        counter = Counter.remote()
        return max(get([counter.add.remote(), counter.add.remote()]))

    assert outcomes(scenario, 30) == expected


@pytest.mark.parametrize("kind", ["Lock", "RLock", "Condition", "Semaphore"])
@pytest.mark.parametrize(("is_atomic", "expected"), [(True, {2}), (False, {1, 2})])
def test_a_threaded_actor_switches_at_its_locks(kind, is_atomic, expected):
    @tinyray.remote(max_concurrency=2)
    class Counter:
        def __init__(self):
            self.count, self.lock = 0, getattr(threading, kind)()

        def add(self):
            with self.lock:
                count = self.count
                if is_atomic:
                    tinyray.put(count)
                    self.count = count + 1
                    return self.count
            with self.lock:
                self.count = count + 1
                return self.count

    def scenario():
        counter = Counter.remote()
        return max(get([counter.add.remote(), counter.add.remote()]))

    assert outcomes(scenario, 30) == expected


def test_resources_are_plentiful_unless_the_nodes_are_named():
    def timed():
        began = time.time()
        get([run.options(num_cpus=4).remote(sleep, HOUR) for _ in range(20)])
        return round((time.time() - began) / HOUR)

    assert outcomes(timed, 2) == {1}
    assert outcomes(timed, 2, nodes=[{"num_cpus": 8}, {"num_cpus": 8}]) == {5}


def test_values_are_pickled():
    def scenario():
        items = []
        get(run.remote(lambda items: items.append(1), items))
        assert items == []
        with pytest.raises(TypeError, match="serialize"):
            echo.remote(threading.Lock())

    explore(scenario, runs=1)


def test_hundreds_of_calls_all_run():
    def scenario():
        actor = Puppet.remote()
        get([send.remote(actor, number) for number in range(300)])
        return len(set(get(actor.kept.remote())))

    assert outcomes(scenario, 1) == {300}


# Crashes


def steps_taken(task):
    actor = Puppet.remote()
    get(task.remote(lambda: [get(actor.keep.remote(step)) for step in "ab"]))
    return "".join(get(actor.kept.remote()))


def test_a_crash_falls_anywhere_in_a_task():
    assert outcomes(lambda: steps_taken(run), crashes=1) == {"ab", "aab", "abab"}


def test_work_that_cannot_be_retried_is_spared_unless_that_is_asked_for():
    once = run.options(max_retries=0)
    assert outcomes(lambda: steps_taken(once), 20, crashes=3) == {"ab"}
    with pytest.raises(ScheduleFailure, match="WorkerCrashedError"):
        explore(lambda: get(once.remote(int)), crashes=1, crash_anything=True)


def test_a_crash_loses_an_actors_state():
    def scenario():
        actor = Puppet.options(max_restarts=1, max_task_retries=1).remote()
        return tuple(get(actor.keep.remote(n)) for n in range(2))

    assert outcomes(scenario, crashes=1) == {(1, 2), (1, 1)}


# Time


@tinyray.remote
class Napper:
    def __init__(self):
        self.is_done = False

    async def nap(self, seconds):
        await asyncio.sleep(seconds)
        self.is_done = True

    async def done(self):
        return self.is_done

    async def give_up(self):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.Event().wait(), HOUR)


def poll(pause):
    napper = Napper.remote()
    napper.nap.remote(HOUR)
    while not get(napper.done.remote(), timeout=15):
        pause()


def spin():
    deadline = time.monotonic() + HOUR
    while time.monotonic() < deadline:
        pass


@pytest.mark.parametrize(
    "take_an_hour",
    [
        lambda: sleep(HOUR),
        lambda: get(run.remote(time.sleep, HOUR)),
        lambda: get(Napper.remote().nap.remote(HOUR)),
        lambda: get(Napper.remote().give_up.remote()),
        lambda: tinyray.wait([run.remote(sleep, 2 * HOUR)], timeout=HOUR),
        lambda: threading.Event().wait(HOUR),
        lambda: trio.run(trio.sleep, HOUR),
        lambda: asyncio.run(asyncio.to_thread(sleep, HOUR)),
        lambda: poll(lambda: sleep(30)),
        spin,
    ],
)
def test_an_hour_passes_at_once_on_every_clock(take_an_hour):
    def read_clocks():
        dates = time.mktime(time.localtime()), datetime.datetime.now().timestamp()
        return np.array([time.time(), time.monotonic(), *dates])

    def scenario():
        began = read_clocks()
        take_an_hour()
        return tuple((read_clocks() - began + 1) // 60)

    assert outcomes(scenario, 2) == {(60, 60, 60, 60)}
    assert abs(time.time() - datetime.datetime.now().timestamp()) < HOUR


def test_time_passes_for_a_program_that_polls_with_no_pause():
    explore(lambda: poll(lambda: None), runs=1)


def test_no_timeout_expires_on_work_that_a_real_cluster_finishes_in_time():
    def repeat(actor):
        for _ in range(600):
            get(actor.pid.remote())

    explore(lambda: get(run.options(timeout=2).remote(repeat, Puppet.remote()), timeout=1), runs=1)
    explore(lambda: get([run.remote(sleep, 0.1), echo.remote()], timeout=0.2), runs=30)


def stubborn():
    while True:
        with contextlib.suppress(KeyboardInterrupt):
            sleep(HOUR)


def test_the_timeout_option_interrupts_and_then_kills():
    def scenario():
        actor, napper = Puppet.options(max_restarts=1, max_task_retries=1).remote(), Napper.remote()
        actor.keep.remote("state")
        actor.run.remote(sleep, HOUR)  # Time in the queue does not count.
        assert get(actor.run.options(timeout=60).remote(sleep, 59)) is None
        for ref in (
            run.options(timeout=60).remote(lambda: sleep(61)),
            actor.run.options(timeout=60).remote(lambda: sleep(61)),
            napper.nap.options(timeout=60).remote(61),
        ):
            with pytest.raises(exceptions.TaskTimeoutError, match=r"(?s)interrupted here.*sleep\("):
                get(ref)
        assert get([actor.kept.remote(), napper.done.remote()]) == [["state"], False]
        for target in (run, actor.run):
            with pytest.raises(exceptions.TaskTimeoutError, match=r"(?s)killed.*in stubborn"):
                get(target.options(timeout=1).remote(stubborn))
        assert get(actor.kept.remote()) == []

    explore(scenario, runs=10)


@pytest.mark.parametrize(("listed", "attempts"), [(True, 1), ([exceptions.TaskTimeoutError], 3)])
def test_a_timeout_is_retried_only_if_that_is_listed(listed, attempts):
    def scenario():
        log, task = Puppet.remote(), run.options(timeout=1, max_retries=2, retry_exceptions=listed)
        error = error_of(task.remote(lambda: (get(log.keep.remote(1)), sleep(2))))
        return type(error), len(get(log.kept.remote()))

    assert outcomes(scenario, 5) == {(exceptions.TaskTimeoutError, attempts)}


def test_a_circle_of_waits_raises_in_one_of_them_and_the_actors_live_on():
    def scenario():
        one, other = Puppet.remote(), Puppet.remote()
        refs = [a.run.remote(lambda b: get(b.pid.remote()), b) for a, b in ((one, other), (other, one))]
        tinyray.wait(refs, num_returns=2, timeout=30)
        errors = 0
        for ref in refs:
            try:
                get(ref, timeout=0)
            except exceptions.DeadlockError:
                errors += 1
        return errors

    assert outcomes(scenario, 30) == {0, 1}


# Randomness


def draw():
    return random.random(), np.random.rand(), np.random.default_rng().random(), random.Random().random()


def test_random_numbers_differ_between_runs_and_are_replayed():
    seen = []

    def scenario():
        seen.append((*get(run.remote(draw)), uuid.uuid4()))
        if len(seen) > 2:
            raise UserError

    with pytest.raises(ScheduleFailure) as found:
        explore(scenario)
    with pytest.raises(ScheduleFailure):
        explore(scenario, seed=found.value.seed)
    assert seen[-1] == seen[2]
    assert all(len(set(column)) == 3 for column in zip(*seen[:3], strict=True))


def test_classes_stay_apart_in_runs_that_have_the_same_seed():
    for name in ("One", "Other"):
        kind = type(name, (), {})
        explore(lambda kind=kind: isinstance(get(echo.remote(kind())), kind) or 1 / 0, runs=1, seed=0)


def test_a_process_that_seeds_a_generator_has_it_to_itself():
    def seeded(seed):
        random.seed(seed)
        np.random.seed(seed)
        return tuple((tinyray.put(0), draw()[:2])[1] for _ in range(2))

    assert (
        len(
            outcomes(
                lambda: tuple(get([run.remote(f, 1) for f in (seeded, lambda _: draw(), seeded)])[::2]), 20
            )
        )
        == 1
    )
