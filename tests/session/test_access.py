import contextlib
import os
import pickle
import socket
from pathlib import Path

import pytest

import tinyray
from tests.support import Puppet, descendants, echo, fetch

NOBODY = 65534
LISTENING = "00010000"

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


@pytest.fixture
def addresses(cluster):
    """Every Unix socket on which the cluster, this driver and one worker listen."""
    actor = Puppet.remote()
    fetch(actor.pid.remote())
    ours = set()
    for pid in [os.getpid(), *descendants()]:
        for link in Path(f"/proc/{pid}/fd").glob("*"):
            with contextlib.suppress(FileNotFoundError):
                ours.add(os.readlink(link))
    rows = [line.split() for line in Path("/proc/net/unix").read_text().splitlines()[1:]]
    names = [row[7] for row in rows if row[3] == LISTENING and f"socket:[{row[6]}]" in ours]
    assert names
    yield ["\0" + name[1:] if name.startswith("@") else name for name in names]
    assert fetch([actor.keep.remote("item"), echo.remote(1)]) == [1, 1]


@needs_root
def test_another_user_cannot_join(cluster, driver):
    def program(address=cluster.address):
        # Joining once loads every module, which the other user may be unable to read.
        with tinyray.init(address=address):
            fetch(echo.remote())
        os.setuid(NOBODY)
        try:
            tinyray.init(address=address)
        except (ConnectionError, PermissionError) as error:
            return str(error)
        return "joined"

    assert "user" in driver(program).result()
    assert fetch(echo.remote(1)) == 1


@needs_root
def test_every_socket_hangs_up_on_another_user_without_waiting_to_hear_from_them(addresses, driver):
    def program():
        os.setuid(NOBODY)
        for address in addresses:
            with socket.socket(socket.AF_UNIX) as peer, contextlib.suppress(ConnectionError, PermissionError):
                peer.settimeout(3)
                peer.connect(address)
                while peer.recv(4096):
                    pass

    driver(program).succeed()


def test_a_peer_that_sends_nonsense_or_nothing_harms_no_one(addresses):
    with contextlib.ExitStack() as peers:
        for address in addresses:
            for data in (b"", b"\x01", b"\xff" * 64, bytes(64), b"GET / HTTP/1.1\r\n\r\n", pickle.dumps([1])):
                peer = peers.enter_context(socket.socket(socket.AF_UNIX))
                peer.connect(address)
                peer.sendall(data)
        assert fetch(echo.remote(1)) == 1
        assert fetch(Puppet.remote().keep.remote("item")) == 1
