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


@pytest.fixture
def command(tmp_path, python):
    (tmp_path / "hello.py").write_text(HELLO)
    (tmp_path / "words.py").write_text("GREETING = 'hello'")
    return lambda *more: python("-m", "tinyray", "serve", "run", "hello:app", "--app-dir", tmp_path, *more)


def test_it_serves_on_a_new_cluster_until_it_is_stopped(command):
    program = command("--port", "0", "--route-prefix", "/hi")
    port = wait_until(lambda: re.search(r"http://127.0.0.1:(\d+)/hi\n", program.stdout), 4 * PATIENCE)[1]
    assert web.request(port, "/hi").text == "hello"
    os.kill(program.pid, signal.SIGTERM)
    program.succeed()


def test_what_it_deploys_outlives_it_and_imports_from_its_folder(cluster, command):
    port = web.start()
    command("--address", cluster.address, "--non-blocking").succeed()
    assert web.request(port).text == "hello"
    assert serve.status().applications["default"].status == "RUNNING"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["hello.py"], "MODULE:APP"),
        (["absent.module:app"], "no module 'absent.module'"),
        (["json:app"], "has no 'app'"),
        (["json:loads"], "is a function"),
        (["json:app", "--non-blocking"], "needs --address"),
    ],
)
def test_it_names_a_mistake(arguments, cause, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    result = CliRunner().invoke(main, ["serve", "run", *arguments], env={"TINYRAY_ADDRESS": None})
    assert (result.exit_code, cause in result.output) == (2, True), result.output
