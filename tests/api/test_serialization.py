import threading

import pytest

import tinyray
from tests.support import LARGE, UserError, echo, error_of, fetch, run
from tinyray.exceptions import RayTaskError


class Guarded:
    def __init__(self, value):
        self.value = value
        self.lock = threading.Lock()


@pytest.mark.portable
def test_a_custom_serializer_is_used_until_it_is_removed(session):
    tinyray.util.register_serializer(Guarded, serializer=lambda thing: thing.value, deserializer=Guarded)
    try:
        assert fetch(run.remote(lambda thing: thing.value, Guarded(3))) == 3
    finally:
        tinyray.util.deregister_serializer(Guarded)
    with pytest.raises(TypeError):
        tinyray.put(Guarded(3))


@pytest.mark.portable
def test_a_value_that_contains_itself(session):
    loop = []
    loop.append(loop)
    back = fetch(echo.remote(loop))
    assert back[0] is back


def test_large_buffers_are_aligned(session):
    import numpy

    arrays = fetch(tinyray.put([numpy.ones(size, "uint8") for size in (LARGE + 1, 3, 1001)]))
    assert [array.ctypes.data % 64 for array in arrays] == [0, 0, 0]


@pytest.mark.portable
def test_a_base_exception_fails_only_its_task(session):
    class Stop(BaseException):
        pass

    def stop():
        raise Stop("enough")

    assert "enough" in str(error_of(run.remote(stop)))


@pytest.mark.portable
def test_an_exception_group_keeps_its_members(session):
    def several():
        raise ExceptionGroup("two", [UserError("a"), KeyError("b")])

    error = error_of(run.remote(several))
    assert isinstance(error, RayTaskError) and isinstance(error, ExceptionGroup)
    assert [type(member) for member in error.split(KeyError)[0].exceptions] == [KeyError]


@pytest.mark.portable
def test_a_custom_serializer_is_used_for_an_exception(session):
    class Awkward(Exception):
        def __init__(self, first, second):
            super().__init__(first + second)

    def raise_it():
        tinyray.util.register_serializer(
            Awkward, serializer=lambda error: error.args[0], deserializer=lambda total: Awkward(total, 0)
        )
        raise Awkward(1, 2)

    assert error_of(run.remote(raise_it)).cause.args == (3,)
