from typing import NamedTuple

import pytest

import tinyray
from tests.cluster.hosts import Host, Node


class Pair(NamedTuple):
    host: Host
    head: Node
    other: Node


@pytest.fixture
def host(tmp_path, monkeypatch):
    with Host(tmp_path) as host:
        host.adopt(monkeypatch)
        yield host
        tinyray.shutdown()


@pytest.fixture(scope="module")
def _pair(tmp_path_factory):
    with Host(tmp_path_factory.mktemp("pair")) as host:
        head = host.start_head("--resources", '{"head": 9}', env={"WHOSE": "the head's"})
        other = host.start("--address", head.address, "--resources", '{"other": 9}', env={"WHOSE": "its own"})
        yield Pair(host, head, other)


@pytest.fixture
def pair(_pair, monkeypatch):
    """A head and another node on loopback, which many tests share."""
    _pair.host.adopt(monkeypatch)
    yield _pair
    tinyray.shutdown()
