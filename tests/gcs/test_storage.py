"""What every back end has to do, and then what is special to each."""

import functools
import signal
import stat
import subprocess

import pytest
import trio

from benchmarks.ports import reserved_port
from tests.gcs.servers import Server, require
from tinyray._gcs.storage.interface import Stamp, StorageError, StorageUnreachable
from tinyray._gcs.storage.memory import MemoryStorage
from tinyray._gcs.storage.urls import open_storage
from tinyray._wire.loop import Loop

SERVERS = ["redis-server", "valkey-server"]


@pytest.fixture
async def loop(nursery):
    loop = Loop(nursery)
    with loop._deferred:
        yield loop


@pytest.fixture(params=SERVERS)
def program(request):
    require(request.param)
    return request.param


@pytest.fixture(params=["memory", "sqlite", *SERVERS])
def url(request, tmp_path):
    if request.param in SERVERS:
        require(request.param)
        with Server(request.param, tmp_path) as server:
            yield server.url
    else:
        yield "memory" if request.param == "memory" else f"sqlite://{tmp_path}/gcs.db"


@pytest.fixture
def connect(loop, url):
    """Each call opens a new connection to the namespace."""
    if url == "memory":
        return functools.cache(lambda namespace: MemoryStorage())
    return lambda namespace: open_storage(loop, url, namespace)


async def test_writes_are_seen_by_other_connections_and_only_in_their_namespace(connect):
    storage = connect("blue")
    assert (await storage.stamp(), await storage.load()) == ((0, 0), {})
    records = {f"t/{index}": bytes([index % 256]) for index in range(10_000)}
    records["t/é ' \"*"] = bytes(range(256)) * 8192
    assert await storage.write(Stamp(1, 0), records) == (0, 0)
    assert await storage.write(Stamp(1, 1), {"t/0": None, "t/1": b"new", "t/absent": None}) == (1, 0)

    del records["t/0"]
    assert await connect("blue").load() == records | {"t/1": b"new"}
    assert await connect("blue").stamp() == (1, 1)
    for namespace in ("blue2", "Blue", "blu"):
        assert (await connect(namespace).stamp(), await connect(namespace).load()) == ((0, 0), {})


async def test_only_a_greater_stamp_writes_and_of_equal_ones_only_the_first(connect):
    storage = connect("blue")
    await storage.write(Stamp(9, 10), {"t/key": b"kept"})
    for stale in (Stamp(9, 10), Stamp(9, 9), Stamp(8, 99)):
        assert await storage.write(stale, {"t/key": None, "t/other": b"stale"}) == (9, 10)
    assert await storage.load() == {"t/key": b"kept"}

    winners = []

    async def claim(name):
        if await connect("blue").write(Stamp(10, 0), {"t/key": name}) < (10, 0):
            winners.append(name)

    async with trio.open_nursery() as nursery:
        for name in (b"a", b"b", b"c"):
            nursery.start_soon(claim, name)
    assert list((await storage.load()).values()) == winners


async def test_redis_is_used_again_after_a_freeze_and_after_a_restart(loop, program, tmp_path):
    with Server(program, tmp_path) as server:
        storage = open_storage(loop, server.url, "blue")
        await storage.write(Stamp(1, 0), {"t/key": b"value"})
        server.process.send_signal(signal.SIGSTOP)
        with pytest.raises(trio.TooSlowError), trio.fail_after(0.1):
            await storage.stamp()
        server.process.send_signal(signal.SIGCONT)
        assert await storage.load() == {"t/key": b"value"}
        server.kill()
        for _ in range(2):
            with pytest.raises(StorageUnreachable, match=f"Redis at 127.0.0.1:{server.port}"):
                await storage.stamp()
        server.start()
        assert await storage.load() == {"t/key": b"value"}


async def test_a_redis_password_is_decoded_and_never_quoted(loop, program, tmp_path):
    with Server(program, tmp_path, "--requirepass", "se/cret@") as server:
        place = f"127.0.0.1:{server.port}/2"
        assert await open_storage(loop, f"redis://:se%2Fcret%40@{place}", "blue").stamp() == (0, 0)
        with pytest.raises(StorageError, match="password") as refusal:
            await open_storage(loop, f"redis://:hunter2@{place}", "blue").stamp()
        assert "hunter2" not in str(refusal.value)


async def test_rediss_checks_the_certificate_and_its_name(loop, program, tmp_path):
    require("openssl")
    key, certificate, port = tmp_path / "key", tmp_path / "certificate", reserved_port()
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *names, "-keyout", key, "-out", certificate], check=True)
    tls = ["--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key]
    with Server(program, tmp_path, *tls, "--tls-auth-clients", "no"):
        trusting = f"{port}?ssl_ca_certs={certificate}"
        assert await open_storage(loop, f"rediss://127.0.0.1:{trusting}", "blue").stamp() == (0, 0)
        for url in (f"rediss://127.0.0.1:{port}", f"rediss://localhost:{trusting}"):
            with pytest.raises(StorageError, match="certificate"):
                await open_storage(loop, url, "blue").stamp()


async def test_sqlite_makes_a_private_file_and_leaves_a_foreign_one_alone(loop, tmp_path):
    await open_storage(loop, f"sqlite://{tmp_path}/new.db", None).write(Stamp(1, 0), {})
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}

    notes = tmp_path / "notes.txt"
    notes.write_text("my notes\n" * 100)
    with pytest.raises(StorageError, match=r"notes\.txt: file is not a database"):
        await open_storage(loop, f"sqlite://{notes}", None).stamp()
    assert notes.read_text() == "my notes\n" * 100
    with pytest.raises(StorageError, match="No such file or directory"):
        await open_storage(loop, f"sqlite://{tmp_path}/missing/gcs.db", None).stamp()


@pytest.mark.parametrize(
    ("address", "namespace", "complaint"),
    [
        ("redis://:hunter2@127.0.0.1", None, "explicit storage namespace"),
        ("redis://:hunter2@127.0.0.1", "a:b", "letters, digits"),
        ("redis://user:hunter2/x@127.0.0.1", "blue", "percent-encoded"),
        ("postgres://:hunter2@127.0.0.1", "blue", "storage must be memory, sqlite"),
        ("sqlite://relative.db", None, "sqlite:///PATH"),
        ("memory", "blue", "needs a storage URL"),
    ],
)
async def test_a_bad_url_or_namespace_is_named_without_the_password(loop, address, namespace, complaint):
    with pytest.raises(StorageError, match=complaint) as refusal:
        open_storage(loop, address, namespace)
    assert "hunter2" not in str(refusal.value)
