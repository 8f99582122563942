import json
import os
import re
import signal
import sys

import pytest
from click.testing import CliRunner

from tests.serve import web
from tests.support import PATIENCE, wait_until
from tinyray import serve
from tinyray._cli.main import main

HELLO = """
import words
from tinyray import serve

@serve.deployment
def hello(request):
    return words.GREETING

app = hello.bind()
"""

FOR_RAY = """
import pydantic, ray
from ray import serve

class Arguments(pydantic.BaseModel):
    count: int

@serve.deployment
class Hello:
    def __init__(self, count):
        self.count = count

    def __call__(self):
        return f"{self.count + 1} {ray.__commit__}"

def app(arguments: Arguments):
    return Hello.bind(arguments.count)
"""

TYPED = """
import typing
import pydantic
from tinyray import serve

if typing.TYPE_CHECKING:
    from collections.abc import Mapping
    from tinyray.serve import Application

class Arguments(pydantic.BaseModel):
    count: int

@serve.deployment
class Hello:
    def __init__(self, count):
        self.count = count

    def __call__(self):
        return repr(self.count)

def from_a_model(arguments: Arguments) -> Application:
    return Hello.bind(arguments.count)

def from_a_dict(arguments: Mapping[str, str]):
    return Hello.bind(arguments["count"])
"""


@pytest.fixture
def command(tmp_path, python):
    (tmp_path / "hello.py").write_text(HELLO)
    (tmp_path / "words.py").write_text("GREETING = 'hello'")
    return lambda *more: python("-m", "tinyray", "serve", "run", "hello:app", "--app-dir", tmp_path, *more)


@pytest.mark.parametrize(
    ("source", "arguments", "text"),
    [(HELLO, (), "hello"), pytest.param(FOR_RAY, ("count=2",), "3 tinyray", marks=pytest.mark.long)],
    ids=["tinyray", "ray"],
)
def test_it_serves_on_a_new_cluster_until_it_is_stopped(command, tmp_path, source, arguments, text):
    (tmp_path / "hello.py").write_text(source)
    program = command(*arguments, "--port", "0", "--route-prefix", "/hi")
    port = wait_until(lambda: re.search(r"http://127.0.0.1:(\d+)/hi\n", program.stdout), 4 * PATIENCE)[1]
    assert web.request(port, "/hi").text == text
    os.kill(program.pid, signal.SIGTERM)
    program.succeed()


def test_what_it_deploys_outlives_it_and_imports_from_its_folder(cluster, command):
    port = web.start()
    command("--address", cluster.address, "--non-blocking").succeed()
    assert web.request(port).text == "hello"
    assert serve.status().applications["default"].status == "RUNNING"


@pytest.mark.parametrize(("builder", "text"), [("from_a_model", "2"), ("from_a_dict", "'2'")])
def test_a_builders_annotations_may_name_what_only_a_type_checker_imports(
    cluster, python, tmp_path, builder, text
):
    postponing = "" if sys.version_info >= (3, 14) else "from __future__ import annotations"
    (tmp_path / "typed.py").write_text(postponing + TYPED)
    port = web.start()
    options = "--app-dir", tmp_path, "--address", cluster.address, "--non-blocking"
    python("-m", "tinyray", "serve", "run", f"typed:{builder}", "count=2", *options).succeed()
    assert web.request(port).text == text


@pytest.mark.long
def test_status_and_shutdown(cluster, python):
    port = web.start()
    serve.run(web.Steered.options(name="hello").bind("a"))

    def ask(*words):
        return python("-m", "tinyray", "serve", *words, "--address", cluster.address).succeed().stdout

    assert re.search(
        rf"default +/ +RUNNING +hello +HEALTHY +1 running\n(?s:.*)HEALTHY +127.0.0.1 +{port}", ask("status")
    )
    assert (
        json.loads(ask("status", "--json"))["applications"]["default"]["replicas"][0]["pid"]
        in web.healthy_pids()
    )
    ask("shutdown")
    assert serve.status() == serve.ServeStatus()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["hello.py"], "MODULE:APP"),
        (["absent.module:app"], "no module 'absent.module'"),
        (["json:app"], "has no 'app'"),
        (["json:loads"], "is a function"),
        (["json:loads", "a=1"], "takes no KEY=VALUE"),
        (["html:unescape", "a"], "KEY=VALUE, not as 'a'"),
        (["json:app", "--non-blocking"], "needs --address"),
    ],
)
def test_it_names_a_mistake(arguments, cause, monkeypatch):
    monkeypatch.setattr("sys.meta_path", list(sys.meta_path))
    monkeypatch.setattr("sys.path", list(sys.path))
    result = CliRunner().invoke(main, ["serve", "run", *arguments], env={"TINYRAY_ADDRESS": None})
    assert (result.exit_code, cause in result.output) == (2, True), result.output
