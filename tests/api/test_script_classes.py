"""Classes that travel whole, as those of a script do."""

import abc
import dataclasses
import enum
import functools
import typing

import pydantic
import pytest

import tinyray
from tests.support import Puppet, echo, fetch, run

pytestmark = pytest.mark.usefixtures("session")


def plain():
    class Settings:
        factor = 1

    return Settings, Settings


def dataclass():
    @dataclasses.dataclass(slots=True)
    class Settings:
        factor: typing.ClassVar[int] = 1
        size: int = 0

    return Settings, Settings


def model():
    class Settings(pydantic.BaseModel):
        factor: typing.ClassVar[int] = 1
        size: int = 0

    return Settings, Settings


def enumeration():
    class Settings(enum.Enum):
        ONLY = 0

    return Settings, lambda: Settings.ONLY


def inherited():
    class Base(abc.ABC):  # noqa: B024
        factor = 1

    return Base, type("Derived", (Base,), {})


def named_tuple():
    class Settings(typing.NamedTuple):
        size: int = 0

    return Settings, Settings


KINDS = pytest.mark.parametrize("kind", [plain, dataclass, model, enumeration, inherited, named_tuple])


@KINDS
def test_a_class_arrives_as_its_sender_has_it(kind):
    cls, make = kind()
    actor = Puppet.remote()
    for factor in (1, 2, 1, 1, [3], 1):
        cls.factor = factor
        assert fetch(actor.run.remote(lambda thing: thing.factor, make())) == factor
    del cls.factor
    assert not fetch(actor.run.remote(hasattr, make(), "factor"))


@KINDS
def test_an_arrival_leaves_the_receivers_own_class_alone(kind):
    cls, make = kind()
    cls.factor = 1
    ref = echo.remote(make())
    tinyray.wait([ref])
    cls.factor = mine = [2]
    before = dict(vars(cls))
    assert type(fetch(ref)) is type(make())
    assert cls.factor is mine
    assert all(vars(cls)[name] is value for name, value in before.items())


@pytest.mark.processes
def test_what_a_task_did_to_its_copy_is_undone_by_the_next_arrival():
    cls, _ = plain()
    actor = Puppet.remote()

    def spoil(thing):
        seen, type(thing).factor = thing.factor, 99
        return seen

    assert fetch([actor.run.remote(spoil, cls()) for _ in range(3)]) == [1, 1, 1]
    assert cls.factor == 1


def test_changes_in_place_and_at_a_distance_arrive():
    rate = 1

    class Inner:
        factor = 1

    @dataclasses.dataclass
    class Outer:
        inner: list[Inner]
        __tags__: typing.ClassVar = []

        def total(self, extra=0):
            return rate + extra

    actor = Puppet.remote()

    def seen():
        def read(inner, outer):
            return inner.factor, outer.total(), outer.__tags__[:]

        return fetch(actor.run.remote(read, Inner(), Outer([])))

    assert seen() == (1, 1, [])
    Inner.factor = 2
    assert seen() == (2, 1, [])
    rate = 5
    assert seen() == (2, 5, [])
    Outer.total.__defaults__ = (10,)
    assert seen() == (2, 15, [])
    Outer.__tags__.append("new")
    assert seen() == (2, 15, ["new"])
    Outer.rows = []
    for count in range(3):
        assert fetch(actor.run.remote(lambda outer: len(outer.rows), Outer([]))) == count
        Outer.rows.append(count)


def test_unchanged_classes_are_not_rebuilt():
    @dataclasses.dataclass
    class Inner:
        size: int

    @dataclasses.dataclass
    class Outer:
        inner: Inner

    def methods(outer):
        found = type(outer).__init__, type(outer.inner).__init__
        return found == vars(tinyray).setdefault("_first_methods", found)

    actor = Puppet.remote()
    try:
        assert all(fetch([actor.run.remote(methods, Outer(Inner(size))) for size in range(4)]))
    finally:
        vars(tinyray).pop("_first_methods", None)  # in local mode, it is this process's


def test_an_arrival_does_not_run_the_subclass_hook_again():
    class Plugin:
        registry: typing.ClassVar = []

        def __init_subclass__(cls):
            Plugin.registry.append(cls)

    class First(Plugin):
        pass

    assert type(fetch(echo.remote(First()))) is First
    assert Plugin.registry == [First]


def test_enums_keep_their_aliases_and_their_members_attributes():
    class Planet(enum.Enum):
        EARTH = 6, 2
        HOME = EARTH

        def __init__(self, mass, radius):
            self.density = mass / radius

    class Label(str, enum.Enum):  # noqa: UP042
        RED = "r", "Red"

        def __new__(cls, value, title):
            member = str.__new__(cls, value)
            member._value_, member.text = value, title
            return member

    class Access(enum.Flag):
        READ, WRITE = 1, 2
        BOTH = 3

    def read(planet, label, access):
        return planet.density, type(planet)["HOME"], label.text, label == "r", access is type(access).BOTH

    for _ in range(2):
        seen = fetch(run.remote(read, Planet.EARTH, Label.RED, Access.READ | Access.WRITE))
        assert seen == (3, Planet.EARTH, "Red", True, True)


def test_instances_with_slots_come_back():
    cls, _ = dataclass()
    assert fetch(run.remote(cls, 3)) == cls(3)


def test_cached_functions_and_properties_travel():
    @functools.cache
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    class Table:
        @functools.cached_property
        def entry(self):
            return fibonacci(80)

    assert fetch(run.remote(lambda table: table.entry, Table())) == fibonacci(80)


def test_hooks_and_metaclasses_that_an_empty_class_would_not_satisfy():
    class Strict(type):
        def __new__(cls, name, bases, names, **options):
            assert "table" in names
            return super().__new__(cls, name, bases, names, **options)

        def __setattr__(cls, name, value):
            raise AttributeError("frozen")

    class Plugin:
        def __init_subclass__(cls, *, key):
            cls.label = f"{key} of {cls.table}"

    class Row(metaclass=Strict):
        table = "rows"

    class Reader(Plugin, key="reader"):
        table = "files"

    def read(row, reader):
        class Late(Plugin, key="late"):
            table = "worker"

        return row.table, reader.label, Late.label

    assert fetch(run.remote(read, Row(), Reader())) == ("rows", "reader of files", "late of worker")


def test_a_function_that_dispatches_on_type():
    @functools.singledispatch
    def describe(value):
        return "anything"

    describe.register(int, lambda value: "a number")
    assert describe(1) == "a number"
    assert fetch([run.remote(describe, 1), run.remote(describe, "")]) == ["a number", "anything"]


def test_models_that_share_a_recursive_schema():
    class Node(pydantic.BaseModel):
        children: list["Node"] = []

    class Page(pydantic.BaseModel):
        root: Node

    page = Page(root=Node(children=[Node()]))
    assert fetch(run.remote(lambda page: page.model_validate(page.model_dump()), page)) == page
