import os
import shutil
import socket
import sys
import threading
from urllib.error import HTTPError
from urllib.parse import urlsplit

import psutil
import pytest

import tinyray
from tests.state.looking import read_url
from tests.support import LARGE, PATIENCE, Puppet, echo, fetch, run

MARKUP = "<img src=x onerror=alert(1)></td><script>alert(2)</script>"


def listening():
    return {c.laddr for c in psutil.Process().net_connections("tcp") if c.status == "LISTEN"}


def test_init_starts_it_on_loopback_and_shutdown_ends_it(shutdown_after, capsys):
    ports, threads = listening(), set(threading.enumerate())
    url = tinyray.init(num_cpus=1, include_dashboard=True, dashboard_port=0).dashboard_url
    assert url in capsys.readouterr().err
    assert listening() - ports == {("127.0.0.1", urlsplit(url).port)}
    assert "<title>tinyray</title>" in read_url(url, "/")
    with socket.create_connection(("127.0.0.1", urlsplit(url).port)):  # a silent visitor holds nothing up
        tinyray.shutdown()
    assert (listening(), set(threading.enumerate())) == (ports, threads)


def test_a_port_that_is_taken_fails_init_cleanly(shutdown_after):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(OSError, match="cannot listen on port"),
    ):
        tinyray.init(local_mode=True, include_dashboard=True, dashboard_port=taken.getsockname()[1])
    assert not tinyray.is_initialized()


def test_without_the_extra_the_error_names_it(shutdown_after, monkeypatch):
    monkeypatch.delitem(sys.modules, "tinyray._dashboard.server", raising=False)
    monkeypatch.setitem(sys.modules, "hypercorn.config", None)
    with pytest.raises(ImportError, match=r"\.\[dashboard\]"):
        tinyray.init(local_mode=True, include_dashboard=True)


def test_it_needs_the_token_and_is_read_only(dashboard):
    bare = dashboard.partition("=")[0] + "="
    for path in ("/", "/api/state", "/metrics"):
        for url, request, status in (
            (bare, {}, 401),
            (bare + "%C3%A9", {}, 401),
            (dashboard[:-1], {}, 401),
            (bare, {"headers": {"Authorization": "Bearer \xe9"}}, 401),
            (dashboard, {"method": "POST"}, 405),
        ):
            with pytest.raises(HTTPError) as refusal:
                read_url(url, path, **request)
            with refusal.value:
                assert refusal.value.code == status


def test_it_outlives_clients_that_speak_something_else(dashboard):
    upgrade = b"GET / HTTP/1.1\r\nHost: x\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: "
    for words in (
        b"\x16\x03\x01 a browser that was given https\r\n\r\n",
        b"GET /\xff?token=\xff HTTP/1.1\r\nHost: \xff\r\n\r\n",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes(range(256)),
        upgrade + b"h2c\r\nHTTP2-Settings: \xff!\r\n\r\n",
        upgrade + b"websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: a2V5\r\n\r\n",
    ):
        with socket.create_connection(("127.0.0.1", urlsplit(dashboard).port), PATIENCE) as sock:
            sock.sendall(words)
            assert sock.recv(1 << 16)
        assert "tinyray_nodes" in read_url(dashboard, "/metrics")


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("TINYRAY_TEST_REQUIRE_SERVERS") else pytest.skip)("no chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        no_outside = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        browser = playwright.chromium.launch(executable_path=chromium, args=no_outside)
        page = browser.new_page()
        page.set_default_timeout(2000 * PATIENCE)
        yield page
        browser.close()


def test_the_page_is_live_and_shows_users_text_as_text(cluster, dashboard, page, board):
    requests, problems = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", problems.append)
    page.on("dialog", problems.append)
    page.on("console", lambda message: problems.append(message.text))

    def shows(panel, text):
        page.locator(f"#{panel}", has_text=text).wait_for()

    page.goto(dashboard)
    shows("workers", "No workers")
    actor, _stored = Puppet.options(name=MARKUP).remote(), tinyray.put(bytes(LARGE))
    pid = fetch(actor.pid.remote())
    _broken = Puppet.remote(lambda: int(MARKUP))
    _refs = run.options(name=MARKUP).remote(board.hang, "task"), echo.options(resources={MARKUP: 1}).remote()
    for panel in ("actors", "workers", "waiting", "events"):
        shows(panel, MARKUP)
    shows("nodes", "CPU 1 / 2")
    shows("nodes", "1 objects, 1.0 MiB")
    shows("jobs", str(os.getpid()))
    shows("workers", str(pid))
    assert MARKUP in page.locator("#timeline .bar.work").get_attribute("title")
    assert page.locator("#timeline .bar.work").bounding_box()["width"] > 2
    tinyray.kill(actor)
    shows("actors", "it was killed by kill()")
    assert page.locator("main img, main script").count() == 0
    assert problems == []
    assert {urlsplit(url).netloc for url in requests} == {urlsplit(dashboard).netloc}

    tinyray.shutdown()
    cluster.shutdown()
    shows("alerts", "out of date: cannot reach the head")
