"""An exception at any point of a dump or a load comes out as itself, and leaves the caches sound."""

import dataclasses
import itertools
import sys
import threading

import pytest

from tinyray._objects import classes
from tinyray._objects.serialization import dump, dump_error, load, load_error
from tinyray.exceptions import RayTaskError

pytestmark = pytest.mark.long


class Alarm(Exception):
    pass


def is_interrupted(action, step):
    """Raise as a signal handler would, as the `step`th function of ours is entered or left."""
    steps = itertools.count()

    def handler(_, frame):
        raise Alarm

    def profile(frame, event, _):
        is_ours = frame.f_globals.get("__name__", "").startswith(("tinyray._objects", "tinyray.exceptions"))
        is_generator = frame.f_code.co_name == "<genexpr>"  # whose closing is no place for a handler
        if is_ours and not is_generator and event in ("call", "c_return") and next(steps) == step:
            handler(0, sys._getframe())

    sys.setprofile(profile)
    try:
        action()
    except Alarm:
        return True
    finally:
        sys.setprofile(None)
    assert next(steps) <= step, "the interrupt was swallowed"
    return False


def loaded(pickled):
    return load(pickled, (), ())


@pytest.fixture
def settings():
    @dataclasses.dataclass
    class Settings:
        size: int = 0

    return Settings


def test_dumping(settings):
    def received_factor():
        pickled = dump(settings())
        factor, settings.factor = settings.factor, "stale"
        classes._set_origin(settings, is_own=False)  # as in a worker
        seen = loaded(pickled).factor
        classes.keep(settings)
        return seen == factor

    for step in itertools.count():
        settings.factor = step
        if not is_interrupted(lambda: dump(settings()), step):
            break
        assert received_factor()
    assert step > 50


def test_loading(settings):
    pickles = {}
    for factor in (1, 2):
        settings.factor = factor
        pickles[factor] = dump(settings())
    classes._set_origin(settings, is_own=False)
    for step in itertools.count():
        assert loaded(pickles[1]).factor == 1
        if not is_interrupted(lambda: loaded(pickles[2]), step):
            break
        factor = 1 + step % 2
        assert loaded(pickles[factor]).factor == factor
    assert step > 50


def test_errors():
    cause = OSError(2, "gone")
    cause.lock, cause.__cause__ = threading.Lock(), KeyError()

    def round_trip():
        error = load_error(dump_error(RayTaskError("f", "trace", cause)))
        assert isinstance(error, FileNotFoundError) and isinstance(error.__cause__, KeyError)

    round_trip()
    assert next(step for step in itertools.count() if not is_interrupted(round_trip, step)) > 50
