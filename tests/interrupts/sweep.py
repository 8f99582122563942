"""Cuts into an operation at the first point where a signal handler can run, then the second, and so on.

Those points are the start of a function, the return from a C function, and the jump back in a loop. Workers
import this module, so it must not import pytest.
"""

import contextlib
import ctypes
import gc
import itertools
import signal
import sys
import threading
import time
import types

import numpy as np

import tinyray
from tests.support import PATIENCE, Puppet, UserError, echo, error_of, fail, fetch, run, wait_until
from tinyray._objects import arena
from tinyray.exceptions import ActorDiedError, TaskCancelledError

SMALL, STORED, HUGE = 100, 200_000, 17 << 20  # a huge value is copied by two threads


class Interrupt(TimeoutError):
    """Of the kind that an alarm's handler raises, and that `except OSError` would catch."""


class Cut:
    """Calls `action` at one point of what runs inside it."""

    def __init__(self, point, action):
        self.happened = False
        self._left = point
        self._action = action

    def run(self, operation):
        tracer = sys.gettrace()
        try:
            sys.settrace(self._on_call)
            sys.setprofile(self._on_event)
            return operation()
        finally:
            sys.setprofile(None)
            sys.settrace(tracer)

    def _on_event(self, frame, event, _):
        if event in ("call", "c_return"):
            self._count(frame)

    def _on_call(self, *_):
        last, is_unwinding = -1, False

        def on_line(frame, event, _):
            nonlocal last, is_unwinding
            is_unwinding |= event == "exception"  # the handlers lie at the end, and jump back without a check
            before, last = last, frame.f_lasti
            if event == "line" and last <= before and not is_unwinding:
                self._count(frame)
            return on_line

        return on_line

    def _count(self, frame):
        if frame.f_globals is not globals():
            self._left -= 1
            if self._left == -1:
                self.happened = True
                self._action()


def value(size, mark=1):
    return np.full(size, mark, np.uint8)


def is_value(array, size, mark=1):
    return array.shape == (size,) and (array == mark).all()


@tinyray.remote
def items(size):
    for mark in range(3):
        yield value(size, mark)


# Each of these prepares, yields the operation, is sent its result or None, and checks what came of it.


def remote(size):
    ref = yield lambda: echo.remote(value(size))
    assert ref is None or is_value(fetch(ref), size)


def actor_call(size):
    actor = shared.actor
    fetch(actor.forget.remote())
    first = actor.keep.remote(value(size, 1))
    second = yield lambda: actor.keep.remote(value(size, 2))
    actor.keep.remote(value(size, 3))
    marks = [item[0] for item in fetch(actor.kept.remote())]
    assert fetch(first) == 1
    assert marks == [1, 2, 3] or (second is None and marks == [1, 3])
    fetch(actor.forget.remote())


def call_in_a_burst(size):
    actor = shared.actor
    for mark in range(40):
        actor.keep.remote(mark)
    second = yield lambda: actor.keep.remote(value(size, 40))
    actor.keep.remote(41)
    marks = [np.max(item) for item in fetch(actor.kept.remote())]
    assert marks == [*range(42)] or (second is None and marks == [*range(40), 41])
    fetch(actor.forget.remote())


def put(size):
    ref = yield lambda: tinyray.put([value(size), shared.stored])
    assert ref is None or is_value(fetch(ref)[0], size)


def get(size):
    refs = [echo.remote(value(size, mark)) for mark in range(2)]
    got = yield lambda: tinyray.get(refs, timeout=PATIENCE)
    for values in filter(None, (got, fetch(refs))):
        assert all(is_value(values[mark], size, mark) for mark in range(2))


def put_in_a_burst(size):
    before = [tinyray.put(value(size, mark)) for mark in range(3)]
    ref = yield lambda: tinyray.put(value(size, 9))
    after = tinyray.put(value(size, 3))
    assert all(is_value(one, size, mark) for mark, one in enumerate(fetch([*before, after])))
    assert ref is None or is_value(fetch(ref), size, 9)


def get_a_quick_reply(size):
    for _ in range(3):  # so that this thread is the one that reads replies
        fetch(shared.actor.pid.remote())
    ref = shared.actor.run.remote(value, size)
    got = yield lambda: tinyray.get(ref, timeout=PATIENCE)
    assert all(one is None or is_value(one, size) for one in (got, fetch(ref)))


def get_error(size):
    ref = fail.remote()

    def operation():
        with contextlib.suppress(UserError):
            tinyray.get(ref, timeout=PATIENCE)

    yield operation
    assert isinstance(error_of(ref), UserError)


def wait(size):
    refs = [echo.remote(value(size)) for _ in range(2)]
    yield lambda: tinyray.wait(refs, num_returns=2, timeout=PATIENCE)
    assert all(is_value(one, size) for one in fetch(refs))


def cancel(size):
    ref = echo.options(resources={"absent": 1}).remote(value(size))
    yield lambda: tinyray.cancel(ref)
    tinyray.cancel(ref)
    assert isinstance(error_of(ref), TaskCancelledError)


def create_actor(size):
    actor = yield lambda: Puppet.remote(on_exit=None if size == SMALL else [value(size)].clear)
    assert actor is None or fetch(actor.keep.remote(1)) == 1


def kill(size):
    actor = Puppet.remote()
    ref = actor.keep.remote(value(size))
    fetch(ref)
    yield lambda: tinyray.kill(actor)
    tinyray.kill(actor)
    assert isinstance(error_of(actor.pid.remote()), ActorDiedError)


def generator(size):
    stream = items.remote(size)
    first = yield lambda: next(stream)
    values = fetch([*filter(None, [first]), *stream])
    assert [one[0] for one in values] == [0, 1, 2], "an item was lost"


def start_generator(size):
    stream = yield lambda: items.options(_generator_backpressure_num_objects=1).remote(size)
    assert stream is None or len(fetch(list(stream))) == 3


def nursery(size):
    def operation():
        with tinyray.nursery(timeout=PATIENCE):
            return shared.actor.run.remote(value, size)

    ref = yield operation
    assert ref is None or is_value(fetch(ref), size)
    assert not tinyray._api.worker.require().scopes.nursery(), "the nursery is still open"


OPERATIONS = [remote, actor_call, put, get, get_error, wait, cancel, create_actor, kill]
OPERATIONS += [generator, start_generator, nursery, call_in_a_burst, put_in_a_burst, get_a_quick_reply]
shared = types.SimpleNamespace()


@contextlib.contextmanager
def raising_signal():
    def handle(*_):
        raise Interrupt

    with handling(handle):
        yield lambda: signal.raise_signal(signal.SIGUSR1)


@contextlib.contextmanager
def signal_that_calls_the_api():
    results = []
    with handling(lambda *_: results.append(fetch(echo.remote(7)))):
        yield lambda: signal.raise_signal(signal.SIGUSR1)
    assert set(results) == {7}


@contextlib.contextmanager
def signal_that_opens_a_nursery():
    """So it waits for the trio thread, which has to wake itself meanwhile."""

    def handle(*_):
        with tinyray.nursery():
            results.append(fetch(run.remote(time.sleep, 0.002)))

    results = []
    with handling(handle):
        yield lambda: signal.raise_signal(signal.SIGUSR1)
    assert set(results) == {None}


@contextlib.contextmanager
def finalizer():
    refs, errors = [], []

    class Reentrant:
        def __del__(self):
            try:
                refs[:] = echo.remote(value(STORED, 7)), tinyray.put(value(STORED, 7)), echo.remote([refs[0]])
                tinyray.cancel(echo.remote())
                assert is_value(fetch(refs[0]), STORED, 7)
            except BaseException as error:
                errors.append(repr(error))

    def finalize():
        refs[:] = [shared.stored]
        Reentrant()
        shared.after.append(check)

    def check():
        assert all(is_value(one, STORED, 7) for one in fetch(refs[:2]))
        assert is_value(fetch(fetch(refs.pop())[0]), STORED, 9)
        refs.clear()

    yield finalize
    assert all(error.startswith("RuntimeError('this finalizer") for error in errors), errors


@contextlib.contextmanager
def handling(handler):
    usual = signal.signal(signal.SIGUSR1, handler)
    shared.handler = handler
    try:
        yield
    finally:
        shared.handler = usual
        signal.signal(signal.SIGUSR1, usual)


def sweep(operation, size, intruder):
    """Return how many points there were."""
    shared.actor, shared.stored, shared.after = Puppet.remote(), tinyray.put(value(STORED, 9)), []
    shared.handler = signal.getsignal(signal.SIGUSR1)
    dropped, hook, sys.unraisablehook = (
        [],
        sys.unraisablehook,
        lambda what: dropped.append(repr(what.exc_value)),
    )
    try:
        _attempt(operation, size, Cut(-2, None), False)  # first, so that no import is cut into
        with intruder() as action:
            for point in itertools.count():
                cut = Cut(point, action)
                _attempt(operation, size, cut, must_raise=intruder is raising_signal)
                assert not dropped, f"at point {point}, Python dropped {dropped}"
                if not cut.happened:
                    return point
    finally:
        sys.unraisablehook = hook
        vars(shared).clear()
        gc.collect()


def _attempt(operation, size, cut, must_raise):
    bystander = echo.remote("bystander")
    steps = operation(size)
    result, was_raised = None, False
    gc.disable()  # or the finalizers of whatever else this process has made would be among the points
    try:
        result = cut.run(next(steps))
    except Interrupt:
        was_raised = True
    finally:
        gc.enable()
    assert was_raised == (must_raise and cut.happened), "the interrupt did not come out as itself"
    assert signal.getsignal(signal.SIGUSR1) is shared.handler
    while shared.after:
        shared.after.pop()()
    with contextlib.suppress(StopIteration):
        steps.send(result)
    assert fetch(bystander) == "bystander"
    assert is_value(fetch(shared.stored), STORED, 9)


def ask_the_head(size):
    resources = yield tinyray.cluster_resources
    assert resources is None or resources["CPU"] == 2


def put_with_a_slow_copier(size):
    """The second thread stops before its first step, and goes on only after other objects have been put."""
    parked, go_on, done = threading.Event(), threading.Event(), threading.Event()
    this_thread = threading.get_ident()

    def memmove(*arguments):
        if threading.get_ident() == this_thread:
            while armed and not parked.is_set():
                time.sleep(0.001)
        elif armed and not parked.is_set():
            parked.set()
            go_on.wait(0.3)  # which it waits out if nothing interrupts the `put`
            ctypes.memmove(*arguments)
            return done.set()
        return ctypes.memmove(*arguments)

    armed, arena.ctypes = True, types.SimpleNamespace(**vars(ctypes) | {"memmove": memmove})
    try:
        ones = value(size)
        yield lambda: tinyray.put(ones)
        armed = False
        if parked.is_set() and not done.is_set():
            time.sleep(0.05)  # for the block to be freed, if it wrongly can be
            later = tinyray.put(value(size, 2))
            go_on.set()
            wait_until(done.is_set)
            assert is_value(fetch(later), size, 2), "a later object is corrupt"
    finally:
        arena.ctypes = ctypes


def in_a_task(*arguments):
    return tinyray.get(run.remote(sweep, *arguments))
