"""Whatever a task raises is caught by its own class, with its attributes."""

import contextlib
import copy
import dataclasses
import importlib
import inspect
import io
import json
import pickle
import sqlite3
import ssl
import subprocess
import sys
import threading
import urllib.error
import warnings
import xml.etree.ElementTree

import httpx
import pydantic
import pydantic_core
import pytest
import requests

import tinyray
from benchmarks.ports import reserved_port
from tests.support import UserError, echo, error_of, fetch, run
from tinyray.exceptions import RayTaskError

pytestmark = pytest.mark.usefixtures("session")


def throw(make):
    raise make()


def raised_by(make):
    return error_of(run.remote(throw, make))


def standard_errors():
    """An instance of each exception class of the standard library that some simple arguments will make."""
    modules = """argparse asyncio binascii calendar concurrent.futures.process concurrent.futures.thread
        configparser copy csv ctypes dataclasses dbm decimal doctest email.errors ftplib getopt getpass
        graphlib gzip http.client http.cookiejar http.cookies imaplib importlib.metadata inspect ipaddress
        json locale lzma mailbox multiprocessing.managers multiprocessing.pool netrc optparse pickle plistlib
        poplib py_compile queue re shutil signal smtplib socket sqlite3 ssl statistics struct subprocess
        tabnanny tarfile termios tokenize tomllib unittest urllib.error wave webbrowser xml.dom xml.sax
        xml.etree.ElementTree xmlrpc.client zipfile zipimport zlib zoneinfo"""
    for name in modules.split():
        with contextlib.suppress(ImportError):  # this Python was built without it
            importlib.import_module(name)
    classes = [Exception]
    for cls in classes:
        classes += [subclass for subclass in cls.__subclasses__() if subclass not in classes]
    guesses = [("one", "two", "three", "four", None)[:count] for count in (1, 2, 3, 4, 5, 0)]
    guesses += [(1, 2), (1, 2, 3), (None, "text"), ("one", "two", 1), ("one", [KeyError()])]
    guesses += [("utf-8", b"x", 0, 1, "why"), ("utf-8", "x", 0, 1, "why"), ("x", 0, 1, "why")]
    for cls in classes:
        is_standard = cls.__module__.partition(".")[0] in sys.stdlib_module_names
        if is_standard and getattr(sys.modules.get(cls.__module__), cls.__qualname__, None) is cls:
            for arguments in guesses:
                with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                    str(error := cls(*arguments))
                    yield error
                    break


def described(error):
    names = (name for name in dir(error) if not name.startswith("__") or name == "__notes__")
    values = {name: getattr(error, name, None) for name in names}
    plain = {name: repr(value) for name, value in values.items() if not inspect.isroutine(value)}
    return {name: text for name, text in plain.items() if " at 0x" not in text}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_every_exception_of_the_standard_library():
    errors = list(standard_errors())
    assert len(errors) > 250
    for error in errors:
        error.add_note("a note")
    refs = [run.remote(throw, lambda error=error: error) for error in errors]
    for error, ref in zip(errors, refs, strict=True):
        caught = error_of(ref)
        assert isinstance(caught, type(error)) and isinstance(caught, RayTaskError), repr(error)
        assert (type(caught.cause), str(caught.cause)) == (type(error), str(error))
        expected = described(error)
        assert {name: repr(getattr(caught, name, None)) for name in expected} == expected, repr(error)


@pytest.mark.parametrize(
    ("action", "kind", "names"),
    [
        (lambda: json.loads("[1,"), json.JSONDecodeError, "msg doc pos colno"),
        (lambda: b"\xff".decode(), UnicodeDecodeError, "object start reason"),
        (lambda: compile("a b", "file", "exec"), SyntaxError, "filename lineno offset text"),
        (lambda: __import__("no_such_module"), ModuleNotFoundError, "name"),
        (lambda: threading.Lock().nothing, AttributeError, "name"),
        (lambda: subprocess.run(["false"], check=True), subprocess.CalledProcessError, "returncode cmd"),
        (lambda: sqlite3.connect(":memory:").execute("x"), sqlite3.OperationalError, "sqlite_errorname"),
        (lambda: xml.etree.ElementTree.fromstring("<a"), xml.etree.ElementTree.ParseError, "code position"),
        (lambda: ssl.create_default_context(cadata="x"), ssl.SSLError, "errno reason library"),
    ],
)
def test_errors_as_the_standard_library_raises_them(action, kind, names):
    with pytest.raises(kind) as local:
        action()
    with pytest.raises(kind) as remote:
        fetch(run.remote(action))
    for name in [*names.split(), "args"]:
        assert getattr(remote.value, name) == getattr(local.value, name)


def test_errors_of_http_clients():
    url = f"http://127.0.0.1:{reserved_port()}/"

    def refused():
        with requests.Session() as client:
            client.trust_env = False
            client.get(url)

    with pytest.raises(requests.ConnectionError) as caught:
        fetch(run.remote(refused))
    assert caught.value.request.url == url
    with pytest.raises(httpx.ConnectError) as caught:
        fetch(run.remote(lambda: httpx.get(url, trust_env=False)))
    assert caught.value.request.url == url
    with pytest.raises(httpx.HTTPStatusError) as caught:
        answer = httpx.Response(404, text="gone", request=httpx.Request("GET", url))
        fetch(run.remote(answer.raise_for_status))
    assert (caught.value.response.status_code, caught.value.response.text) == (404, "gone")
    assert raised_by(lambda: requests.JSONDecodeError("bad", "doc", 2)).pos == 2
    error = raised_by(lambda: urllib.error.HTTPError(url, 503, "busy", {"a": "b"}, io.BytesIO(b"body")))
    assert isinstance(error, urllib.error.HTTPError)
    assert (error.code, error.reason, error.headers) == (503, "busy", {"a": "b"})


def test_a_pydantic_error_keeps_its_details():
    class Order(pydantic.BaseModel):
        count: int
        name: str
        code: int

        @pydantic.field_validator("name")
        @classmethod
        def refuse(cls, name):
            raise ValueError("no such name")

        @pydantic.field_validator("code")
        @classmethod
        def refuse_in_our_own_way(cls, code):
            raise pydantic_core.PydanticCustomError("bad_code", "not {code}", {"code": code})

    direct = run.remote(lambda: Order(count=threading.Lock(), name="x", code=3))
    for error in map(error_of, (direct, echo.remote(direct))):
        assert isinstance(error, pydantic.ValidationError)
        assert [problem["loc"] for problem in error.errors()] == [("count",), ("name",), ("code",)]
        assert (error.errors()[2]["type"], error.errors()[2]["msg"]) == ("bad_code", "not 3")
        assert error.title == "Order" and "no such name" in str(error)


def test_a_class_that_allows_no_subclass_is_raised_as_itself():
    with pytest.raises(pydantic_core.PydanticKnownError) as caught:
        fetch(run.remote(throw, lambda: pydantic_core.PydanticKnownError("greater_than", {"gt": 1})))
    assert (caught.value.type, caught.value.context) == ("greater_than", {"gt": 1})
    assert "in throw" in caught.value.__notes__[0]


def test_constructors_of_their_own_are_not_run_again():
    class Quota(Exception):
        def __new__(cls, account, *, limit):
            return super().__new__(cls)

        def __init__(self, account, *, limit):
            super().__init__(f"{account} is over {limit}")
            self.limit = limit

    class Prefixed(json.JSONDecodeError):
        def __init__(self, path, line, column):
            super().__init__(f"in {path}", "", 0)
            self.place = line, column

    for error in (raised_by(lambda: Quota("shop", limit=5)), fetch(echo.remote(Quota("shop", limit=5)))):
        assert isinstance(error, Quota)
        assert (error.args, error.limit) == (("shop is over 5",), 5)
    assert type(raised_by(lambda: Quota("shop", limit=5)))("bank", limit=1).args == ("bank is over 1",)
    error = raised_by(lambda: Prefixed("file", 1, 2))
    assert (error.msg, error.place) == ("in file", (1, 2))


def test_read_only_fields_slots_and_hooks():
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        code: int

    class Slotted(Exception):
        __slots__ = ("__private", "empty")

        def __init__(self):
            self.__private, self.empty = 7, None

        args = property(lambda self: (self.__private,))
        cause = property(lambda self: "mine")

        def __init_subclass__(cls, *, required):
            pass

    with pytest.raises(Frozen) as caught, contextlib.contextmanager(lambda: (yield))():
        fetch(run.remote(throw, lambda: Frozen(3)))
    assert caught.value.code == 3
    error = raised_by(Slotted)
    assert isinstance(error, Slotted)
    assert (error.args, error.empty, error.cause.cause) == ((7,), None, "mine")


def test_only_the_members_that_will_not_travel_are_left_behind():
    class Poison:
        def __reduce__(self):
            return int, ("poisoned",)

    def make():
        error = UserError("text", threading.Lock())
        error.details = {"status": 5, "rows": (row for row in ())}
        error.poison, error.itself = Poison(), error
        return error

    error = raised_by(make)
    assert isinstance(error, UserError)
    assert (error.args[0], error.details["status"]) == ("text", 5)
    assert error.itself is error.cause
    assert "Poison" in repr(error.poison)
    with pytest.raises(AttributeError, match=r"lock.*would not pickle"):
        error.args[1].acquire()


def test_groups_notes_and_causes_survive_a_second_task():
    class Pair(Exception):
        def __init__(self, left, right):
            self.total = left + right

    class Batch(ExceptionGroup):
        def __new__(cls, errors, number):
            group = super().__new__(cls, f"batch {number}", errors)
            group.number = number
            return group

    def inner():
        raise Batch([Pair(1, 2), ExceptionGroup("more", [UserError(threading.Lock())])], 4) from KeyError("k")

    def outer():
        try:
            tinyray.get(run.remote(inner))
        except Batch as error:
            error.add_note("seen")
            error.attempt = 2
            raise

    error = error_of(run.remote(outer))
    assert isinstance(error, Batch)
    assert (error.message, error.number, error.__notes__, error.attempt) == ("batch 4", 4, ["seen"], 2)
    assert error.__cause__.args == ("k",)
    totals = []
    try:
        raise error
    except* Pair as pairs:
        totals += [pair.total for pair in pairs.exceptions]
    except* UserError:
        totals.append("nested")
    assert totals == [3, "nested"]


def test_an_error_that_is_raised_from_its_own_wrapper():
    def unwrap():
        try:
            tinyray.get(run.remote(int, "x"))
        except RayTaskError as error:
            raise error.cause from error

    error = error_of(run.remote(unwrap))
    assert isinstance(error, ValueError) and len(pickle.dumps(error)) < 10_000


def test_a_fetched_error_can_be_copied_whatever_its_constructor():
    class Pair(Exception):
        def __init__(self, left, right):
            super().__init__(left + right)

    error = raised_by(lambda: Pair(1, 2))
    for clone in (copy.copy(error), pickle.loads(pickle.dumps(error))):
        assert isinstance(clone, Pair) and clone.args == (3,)


def test_a_class_whose_unknown_attributes_raise_something_else():
    class Reply(Exception):
        def __getattr__(self, name):
            return self.args[0][name]

    error = raised_by(lambda: Reply({"status": 503}))
    assert isinstance(error, Reply) and error.status == 503
    assert "in throw" in str(error)
