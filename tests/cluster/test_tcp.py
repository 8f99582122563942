"""The handshake and the framing, on real loopback sockets."""

import contextlib
import os
import socket
import struct
import sys
from random import Random

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import PATIENCE
from tinyray._wire import access, sockets
from tinyray._wire import messages as m
from tinyray._wire.addresses import TcpAddress, parse_address
from tinyray._wire.channel import SocketChannel
from tinyray._wire.codec import encode
from tinyray._wire.handshake import PROTOCOL_VERSION
from tinyray._wire.loop import open_loop
from tinyray._wire.rpc import Caller, serve
from tinyray._wire.tcp import TcpChannel, TcpTransport
from tinyray._wire.transport import ChannelClosed, Rejected

TOKEN = "a-token-that-must-not-travel"
GREETING = struct.pack("!8sHBB", b"tinyray\0", PROTOCOL_VERSION, *sys.version_info[:2])
PING = encode((0, 0, "Ping", m.Ping()))

examples = settings(max_examples=60, deadline=None, database=None, derandomize=True)


class Server:
    def __init__(self, loop):
        self.loop = loop
        self.pings = 0
        self.transport = TcpTransport(loop, "127.0.0.1", TOKEN)
        listener = self.transport.listen()
        self.address = listener.address
        loop.spawn(serve, listener, {m.Ping: self._ping})

    def _ping(self, _):
        self.pings += 1

    async def connect(self):
        return await trio.open_tcp_stream(*parse_address(self.address)[:2])

    async def ping(self):
        await Caller(self.loop, self.transport, Random()).call(self.address, m.Ping(), (ChannelClosed,))


@contextlib.asynccontextmanager
async def open_server():
    with trio.fail_after(PATIENCE):
        async with open_loop() as loop:
            yield Server(loop)


async def until_hung_up(stream):
    with contextlib.suppress(trio.BrokenResourceError):
        async for _ in stream:
            pass


@contextlib.asynccontextmanager
async def impostor(loop, handler):
    """The port of a listener that is not tinyray's."""
    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    async with listener:
        loop.spawn(trio.serve_listeners, handler, [listener])
        yield listener.socket.getsockname()[1]


@examples
@given(st.sampled_from([b"", GREETING]), st.binary(max_size=200))
def test_nothing_is_handled_from_a_peer_without_the_token(greeting, garbage):
    async def main():
        async with open_server() as server, await server.connect() as stream:
            await stream.send_all(greeting + garbage + PING * 20)
            await until_hung_up(stream)
            assert server.pings == 0
            await server.ping()

    trio.run(main)


@examples
@given(st.binary(min_size=1, max_size=200) | st.sampled_from([b"\xdd\xff\xff\xff\xff", b"\x91" * 5000]))
def test_garbage_after_the_handshake_harms_no_other_connection(garbage):
    async def main():
        async with open_server() as server:
            with contextlib.closing(await server.transport.dial(server.address)) as channel:
                with socket.socket(fileno=os.dup(channel.fileno())) as raw:
                    raw.sendall(garbage)
                    raw.shutdown(socket.SHUT_WR)
                with pytest.raises(ChannelClosed):
                    while True:
                        await channel.receive()
            await server.ping()

    trio.run(main)


@pytest.mark.parametrize("header", [b"\xdd\xff\xff\xff\xff", b"\xdf\xff\xff\xff\xff", b"\xc1"])
async def test_an_impossible_frame_ends_its_connection_at_its_header(header):
    async with open_server() as server:
        with contextlib.closing(await server.transport.dial(server.address)) as channel:
            os.write(channel.fileno(), header)
            with pytest.raises(ChannelClosed):
                await channel.receive()


values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.binary() | st.text("aé\ud800\0😀"),
    lambda inner: (
        st.lists(inner).map(tuple) | st.dictionaries(st.text("ab"), inner) | st.builds(m.GetJob, inner)
    ),
    max_leaves=10,
)


@examples
@given(st.lists(st.tuples(values), max_size=5), st.integers(1, 50))
def test_frames_arrive_whole_however_the_bytes_are_cut(frames, step):
    data = b"".join(map(encode, frames))
    ours, theirs = socket.socketpair()
    with ours, theirs:
        channel, received = SocketChannel(ours, None), []
        for start in range(0, len(data), step):
            theirs.sendall(data[start : start + step])
            received += channel.receive_now()
    assert received == frames


def test_an_exiting_process_waits_until_the_other_host_has_its_frames():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        with socket.create_connection(server.getsockname()) as ours, server.accept()[0] as theirs:
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 17)
            channel, frame = TcpChannel(ours, None), (bytes(50_000),)
            channel.send(frame)
            assert channel.flush(0) and not channel.flush_before_exit(0.05)
            assert theirs.recv(len(encode(frame)), socket.MSG_WAITALL) == encode(frame)
            assert channel.flush_before_exit(PATIENCE)


async def test_a_silent_peer_is_dropped_in_time(monkeypatch):
    monkeypatch.setattr(sockets, "HANDSHAKE_SECONDS", 0.05)
    async with open_server() as server, await server.connect() as stream:
        await until_hung_up(stream)


async def test_silent_peers_are_bounded_and_lock_nobody_out(monkeypatch):
    monkeypatch.setattr(sockets, "HANDSHAKE_SECONDS", 10 * PATIENCE)
    monkeypatch.setattr(sockets, "MAX_UNPROVEN", 8)
    async with open_server() as server, contextlib.AsyncExitStack() as stack:
        silent = [await stack.enter_async_context(await server.connect()) for _ in range(20)]
        await server.ping()
        for stream in silent[:12]:
            await until_hung_up(stream)


async def test_the_token_is_never_sent_and_a_recording_is_of_no_use():
    sent, answered = bytearray(), bytearray()

    async def copy(source, sink, record):
        async for data in source:
            record += data
            await sink.send_all(data)

    async def tap(stream):
        async with await server.connect() as upstream, trio.open_nursery() as nursery:
            nursery.start_soon(copy, upstream, stream, answered)
            await copy(stream, upstream, sent)

    async with open_server() as server, impostor(server.loop, tap) as port:
        through_tap = str(parse_address(server.address)._replace(port=port))
        await Caller(server.loop, server.transport, Random()).call(through_tap, m.Ping())
        assert TOKEN.encode() not in sent + answered
        pings = server.pings
        async with await server.connect() as stream:
            await stream.send_all(bytes(sent))
            await until_hung_up(stream)
        assert server.pings == pings > 0


async def test_a_listener_without_the_token_is_not_believed():
    async def pretend(stream):
        await stream.send_all(GREETING + b" " * 16 + os.urandom(16 + 32))
        await until_hung_up(stream)

    async with open_server() as server, impostor(server.loop, pretend) as port:
        with pytest.raises(Rejected, match="another token"):
            await server.transport.dial(f"127.0.0.1:{port}")


@pytest.mark.parametrize(("protocol", "minor"), [(99, sys.version_info.minor), (PROTOCOL_VERSION, 99)])
async def test_a_mismatch_of_versions_names_both(protocol, minor):
    async def greet(stream):
        await stream.send_all(struct.pack("!8sHBB", b"tinyray\0", protocol, 3, minor))
        await until_hung_up(stream)

    async with open_server() as server, impostor(server.loop, greet) as port:
        with pytest.raises(Rejected) as caught:
            await server.transport.dial(f"127.0.0.1:{port}")
    assert f"protocol {protocol} on Python 3.{minor}" in str(caught.value)
    assert f"protocol {PROTOCOL_VERSION} on Python 3.{sys.version_info.minor}" in str(caught.value)


@pytest.mark.parametrize(("name", "reason"), [("0" * 16, "another process"), ("", "not a head")])
async def test_a_reused_port_is_not_taken_for_its_last_owner(name, reason):
    async with open_server() as server:
        with pytest.raises(Rejected, match=reason):
            await server.transport.dial(str(parse_address(server.address)._replace(name=name)))


@pytest.mark.parametrize(
    "text", ["", "host", "host:", ":1", "h:0", "h:65536", "::1:80", "redis://:secret@h:1/"]
)
def test_a_bad_address_is_explained(text):
    with pytest.raises(ValueError, match="HOST:PORT") as caught:
        parse_address(text)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("address", [TcpAddress("::1", 1), TcpAddress("head.example", 65535, "f" * 16)])
def test_addresses_round_trip(address):
    assert parse_address(str(address)) == address


def test_a_generated_token_is_private_and_kept(host, monkeypatch):
    monkeypatch.delenv("TINYRAY_TOKEN")
    with pytest.raises(PermissionError, match="TINYRAY_TOKEN"):
        access.read_token()
    assert access.ensure_token() == access.ensure_token() == access.read_token()
    (path,) = host.home.iterdir()
    assert (path.stat().st_mode | host.home.stat().st_mode) & 0o077 == 0
    path.chmod(0o644)
    with pytest.raises(PermissionError, match="chmod 600"):
        access.read_token()
