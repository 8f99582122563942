import asyncio
import os
import pickle
import sys
import threading
import traceback
import types
from pathlib import Path

import pytest

import tinyray
from tests.support import Puppet, UserError, echo, error_of, fail, fetch, run
from tinyray import exceptions
from tinyray.exceptions import RayError, RaySystemError, RayTaskError, UnserializableException


def poison():
    """A value that pickles, and raises when it is loaded."""

    class Poison:
        def __reduce__(self):
            return int, ("poisoned",)

    return Poison()


@pytest.mark.portable
def test_the_error_classes_are_related_as_in_ray(session):
    assert issubclass(exceptions.ActorDiedError, exceptions.RayActorError)
    assert issubclass(exceptions.ActorUnavailableError, exceptions.RayActorError)
    assert not issubclass(exceptions.ActorUnschedulableError, exceptions.RayActorError)
    assert issubclass(exceptions.GetTimeoutError, TimeoutError)
    assert issubclass(exceptions.ActorAlreadyExistsError, ValueError)
    for name in ["RayTask", "RayActor", "WorkerCrashed", "TaskCancelled", "OwnerDied", "ObjectStoreFull"]:
        assert issubclass(getattr(exceptions, f"{name}Error"), RayError)


@pytest.mark.portable
def test_an_error_keeps_its_own_class_however_it_travels(session):
    for ref in [
        fail.remote("boom"),
        echo.remote(echo.remote(fail.remote("boom"))),
        run.remote(lambda: tinyray.get(fail.remote("boom"))),
        Puppet.remote().keep.remote(fail.remote("boom")),
        *fail.options(num_returns=2).remote("boom"),
    ]:
        error = error_of(ref)
        assert isinstance(error, RayTaskError)
        assert isinstance(error, UserError)
        assert "boom" in str(error)


@pytest.mark.portable
def test_an_error_keeps_its_attributes_and_its_cause(session):
    error = error_of(run.remote(open, "/no/such/file"))
    assert isinstance(error, FileNotFoundError)
    assert type(error.cause) is FileNotFoundError
    assert error.cause.filename == "/no/such/file"

    @tinyray.remote
    def annotated():
        error = UserError("boom")
        error.status = 418
        raise error

    assert error_of(annotated.remote()).status == 418


def test_a_fetched_error_can_be_pickled(session):
    copy = pickle.loads(pickle.dumps(error_of(fail.remote("boom"))))
    assert isinstance(copy, UserError)
    assert "boom" in str(copy)


@pytest.mark.portable
def test_an_exception_that_is_returned_is_a_value(session):
    assert type(fetch(echo.remote(UserError("boom")))) is UserError


def test_a_traceback_shows_the_users_frames_and_where_they_ran(session, board):
    def inner_step():
        raise UserError("boom")

    @tinyray.remote
    def outer_step():
        board.post("pid")
        inner_step()

    text = str(error_of(outer_step.remote()))
    assert "in outer_step" in text
    assert "in inner_step" in text
    assert 'raise UserError("boom")' in text
    assert __file__ in text
    assert f"pid={board.wait('pid')}" in text
    assert f"{Path(tinyray.__file__).parent}{os.sep}" not in text


def test_fetching_an_error_again_does_not_grow_its_traceback(session):
    ref = fail.remote()
    assert len({len(traceback.extract_tb(error_of(ref).__traceback__)) for _ in range(3)}) == 1


@pytest.mark.parametrize("kind", [KeyboardInterrupt, GeneratorExit, asyncio.CancelledError, BaseException])
def test_a_base_exception_settles_the_ref(session, kind):
    @tinyray.remote(max_retries=0)
    def leave():
        raise kind

    ref = leave.remote()
    assert tinyray.wait([ref], timeout=15)[0] == [ref]
    with pytest.raises(RayError):
        tinyray.get(ref)
    assert fetch(echo.remote(1)) == 1


def test_errors_with_awkward_text_settle_their_refs(session):
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    @tinyray.remote
    def unprintable():
        raise Unprintable

    assert "Unprintable" in str(error_of(unprintable.remote()))
    assert "before" in str(error_of(fail.remote("before \udcff after")))


@pytest.mark.portable
def test_an_argument_that_will_not_pickle_raises_at_the_call(session):
    actor = Puppet.remote()
    for call in (echo.remote, actor.keep.remote, Puppet.remote, tinyray.put):
        with pytest.raises(TypeError, match="lock"):
            call(threading.Lock())
    assert fetch(actor.keep.remote("first")) == 1


@pytest.mark.portable
def test_a_function_that_will_not_pickle_raises_at_the_call(session):
    lock = threading.Lock()
    with pytest.raises(TypeError, match="lock"):
        tinyray.remote(lambda: lock.locked()).remote()


def test_a_function_that_will_not_unpickle_fails_each_of_its_calls(session):
    captured = poison()
    broken = tinyray.remote(lambda: captured)
    for ref in [broken.remote() for _ in range(4)]:
        assert "poisoned" in str(error_of(ref))
    assert fetch(echo.remote(1)) == 1


@pytest.mark.portable
def test_an_argument_that_will_not_unpickle_fails_only_its_call(session):
    actor = Puppet.remote()
    for call in (echo.remote, actor.keep.remote):
        bad, good = call(poison()), call(1)
        assert isinstance(error_of(bad), RayTaskError)
        assert isinstance(error_of(bad), RaySystemError)
        assert fetch(good) == 1


@pytest.mark.portable
def test_a_result_that_will_not_pickle_fails_only_its_call(session):
    actor = Puppet.remote()
    for call in (run.remote, actor.run.remote):
        bad, good = call(lambda: threading.Lock()), call(lambda: 1)
        assert isinstance(error_of(bad), RayTaskError)
        assert isinstance(error_of(bad), TypeError)
        assert fetch(good) == 1


@pytest.mark.portable
def test_a_result_that_will_not_unpickle_fails_only_its_call(session):
    value_class = type(poison())
    bad, good = run.remote(value_class), echo.remote(1)
    assert isinstance(error_of(bad), RaySystemError)
    assert fetch(good) == 1


@pytest.mark.portable
def test_an_exception_that_will_not_pickle_keeps_its_message(session):
    @tinyray.remote
    def broken():
        raise UserError("the message", threading.Lock())

    error = error_of(broken.remote())
    assert isinstance(error, RayTaskError)
    assert "the message" in str(error)


@pytest.mark.portable
@pytest.mark.processes
def test_an_exception_that_will_not_unpickle_keeps_its_message(session):
    @tinyray.remote
    def broken():
        module = sys.modules["only_in_the_worker"] = types.ModuleType("only_in_the_worker")
        module.Local = type("Local", (Exception,), {"__module__": module.__name__})
        raise module.Local("the message")

    error = error_of(broken.remote())
    assert isinstance(error, UnserializableException)
    assert "the message" in str(error)
