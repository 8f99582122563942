"""An actor's methods behave as they do in plain Python."""

import asyncio
import contextlib
import functools
import importlib
import threading

import pytest

import tinyray
from tinyray._api.wrappers import is_async, yields


def passing(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def timing(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        try:
            result = function(*args, **kwargs)
        finally:
            str(args)
        return result

    return wrapper


def guarding(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        with contextlib.nullcontext():
            return function(*args, **kwargs)

    return wrapper


def nameless(function):
    return lambda self, *args: function(self, *args)


class AsObject:
    def __init__(self, function):
        functools.update_wrapper(self, function)
        self.function = function

    def __get__(self, instance, owner):
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, *args):
        return self.function(*args)


def listing(function):
    @functools.wraps(function)
    def wrapper(*args):
        return list(function(*args))

    return wrapper


def summing(function):
    @functools.wraps(function)
    def wrapper(*args):
        items = function(*args)
        return sum(items)

    return wrapper


def running(function):
    @functools.wraps(function)
    def wrapper(*args):
        return asyncio.run(function(*args))

    return wrapper


def stacked(function):
    return timing(passing(function))


PASSING = [passing, timing, guarding, nameless, AsObject, stacked]


@pytest.mark.parametrize("decorate", PASSING)
def test_a_decorator_that_passes_its_result_on_keeps_the_kind_of_function(decorate):
    def generator(self):
        yield

    async def coroutine(self): ...

    assert yields(decorate(generator)) and not is_async(decorate(generator))
    assert is_async(decorate(coroutine)) and not yields(decorate(coroutine))
    assert not yields(decorate(listing(generator))) and not yields(listing(decorate(generator)))
    assert not is_async(decorate(running(coroutine))) and not yields(decorate(lambda self: 1))


def test_generators_behind_decorators(session):
    def count(self):
        yield from range(3)

    @tinyray.remote
    class Reader:
        streamed, bare, held = stacked(count), nameless(count), AsObject(count)
        listed, summed = listing(count), summing(count)

    reader = Reader.remote()
    for items in (reader.streamed.remote(), reader.bare.remote(), reader.held.remote()):
        assert tinyray.get(list(items)) == [0, 1, 2]
    assert tinyray.get([reader.listed.remote(), reader.summed.remote()]) == [[0, 1, 2], 3]
    assert tinyray.get(list(tinyray.remote(passing(count)).remote(None))) == [0, 1, 2]


def test_coroutines_behind_decorators_run_side_by_side(session):
    @tinyray.remote
    class Gate:
        def __init__(self):
            self.opened = asyncio.Event()

        @passing
        async def wait(self):
            return await self.opened.wait()

        @timing
        async def open(self):
            self.opened.set()

        @passing
        async def count(self):
            yield 1

    gate = Gate.remote()
    assert tinyray.get([gate.wait.remote(), gate.open.remote()], timeout=60) == [True, None]
    assert tinyray.get(list(gate.count.remote())) == [1]


def test_a_decorator_that_runs_its_own_loop_leaves_the_actor_sync(session):
    @tinyray.remote
    class Client:
        @running
        async def fetch(self):
            return "fetched"

    assert tinyray.get(Client.remote().fetch.remote()) == "fetched"


def test_an_actor_class_can_name_itself_in_super(session):
    class Base:
        def __init__(self):
            self.size = 3

        def name(self):
            return "base"

        @classmethod
        def kind(cls):
            return cls.__name__

    @tinyray.remote(num_cpus=0)
    class Child(Base):
        def __init__(self):
            super(Child, self).__init__()  # noqa: UP008

        @timing
        def name(self):
            return [super(Child, self).name() for _ in "a"], self.own_size, isinstance(self, Child)

        @property
        def own_size(self):
            return super(Child, self).__getattribute__("size")  # noqa: UP008

        @classmethod
        def kind(cls):
            return super(Child, cls).kind()  # noqa: UP008

        def ask_another(self):
            return super(Child, self).name(), tinyray.get(Child.remote().kind.remote())  # noqa: UP008

    child = Child.remote()
    assert tinyray.get(child.name.remote()) == (["base"], 3, True)
    assert tinyray.get(child.ask_another.remote()) == ("base", "Child")


MODULE = """
import functools, tinyray

def logged(function):
    return functools.wraps(function)(lambda self: function(self))

class Base:
    def name(self):
        return "base"

@tinyray.remote
class Child(Base):
    def name(self):
        return super().name(), super(Child, self).name(), self.decorated()

    @logged
    def decorated(self):
        return super().name()
"""


def test_super_works_in_an_actor_class_that_workers_can_import(tmp_path, monkeypatch, shutdown_after):
    (tmp_path / "module_with_super.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    tinyray.init(num_cpus=1)
    child = importlib.import_module("module_with_super").Child.remote()
    assert tinyray.get(child.name.remote()) == ("base",) * 3


@pytest.mark.portable
def test_an_attribute_does_not_hide_a_method(session):
    @tinyray.remote
    class Door:
        def __init__(self):
            self.locked, self.event, self.width = True, threading.Event, None

        def locked(self):
            return self.locked

        def event(self):
            return self.event.__name__

        @staticmethod
        def width():
            return 2

    door = Door.remote()
    assert tinyray.get([door.locked.remote(), door.event.remote(), door.width.remote()]) == [True, "Event", 2]
