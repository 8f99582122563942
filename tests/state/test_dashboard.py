import socket
import sys
import threading
from urllib.error import HTTPError
from urllib.parse import urlsplit

import psutil
import pytest

import tinyray
from tests.state.looking import read_url
from tests.support import PATIENCE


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
    assert listening() == ports
    assert set(threading.enumerate()) <= threads  # one of an earlier test's may have ended meanwhile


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
    for path in ("/", "/api/state", "/metrics", "/api/alive", "/api/tasks", "/api/actors/0"):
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
