"""Storage that is full or still loading, under a real head."""

import os
import socket
import subprocess

import pytest

import tinyray
from tests.gcs.servers import Server, require
from tests.support import Puppet, fetch, is_reaped, run, wait_until
from tinyray.exceptions import StorageUnavailableError
from tinyray.experimental import internal_kv as kv

pytestmark = pytest.mark.long

SERVERS = ["redis-server", "valkey-server"]
MIB = 1 << 20


def tell(server, command):
    with socket.create_connection(("127.0.0.1", server.port), timeout=10) as sock:
        sock.sendall(f"{command}\r\n".encode())
        return sock.recv(100)


@pytest.fixture(params=[*SERVERS, "small disk", "ulimit"])
def storage_of_20_mib(request, tmp_path, host):
    if request.param in SERVERS:
        require(request.param)
        with Server(request.param, tmp_path, "--maxmemory", "20mb") as server:
            yield server.url
            tinyray.shutdown()
        return
    (disk := tmp_path / "disk").mkdir()
    if request.param == "ulimit":
        host.prefix = ["prlimit", f"--fsize={20 * MIB}"]
    elif subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("namespaces cannot be made here")
    else:
        script = 'mount -t tmpfs -o size=20m none "$0" && exec "$@"'
        host.prefix = ["unshare", "--mount", "sh", "-c", script, str(disk)]
    yield f"sqlite://{disk}/gcs.db"


def test_a_write_that_does_not_fit_fails_alone(host, storage_of_20_mib, tmp_path):
    head = host.start_head("--storage", storage_of_20_mib, "--storage-namespace", "blue")
    (code := tmp_path / "code").mkdir()
    (code / "weights").write_bytes(large := os.urandom(30 * MIB))
    with pytest.raises(StorageUnavailableError, match=r"no room for .*runtime_env"):
        tinyray.init(head.address, runtime_env={"working_dir": code})

    tinyray.init(head.address)
    with pytest.raises(StorageUnavailableError, match="no room for this key"):
        kv._internal_kv_put("key", large)
    assert kv._internal_kv_get("key") is None
    with pytest.raises(StorageUnavailableError, match="no room for actor Large"):
        fetch(tinyray.remote(type("Large", (), {"data": large})).remote().__ray_ready__.remote())
    assert fetch(Puppet.remote().keep.remote(1)) == 1

    with pytest.raises(StorageUnavailableError):
        for number in range(1000):
            kv._internal_kv_put(f"filler/{number}", large[:40_000])
    assert "Storage is full" in host.tinyray("status")
    tinyray.shutdown()
    tinyray.init(head.address)
    assert kv._internal_kv_del("filler/", del_by_prefix=True) == number > 200
    kv._internal_kv_put("key", large[:MIB])
    assert "Storage" not in host.tinyray("status")


@pytest.mark.parametrize("program", SERVERS)
def test_on_a_redis_that_others_have_filled_drivers_join_and_delete(host, tmp_path, program):
    require(program)
    with Server(program, tmp_path) as server:
        head = host.start_head("--storage", server.url, "--storage-namespace", "blue")
        with tinyray.init(head.address, namespace="ours"):
            kv._internal_kv_put("key", "value")
            pid = fetch(Puppet.options(name="kept", lifetime="detached").remote().pid.remote())
        assert tell(server, "CONFIG SET maxmemory 1") == b"+OK\r\n"

        tinyray.init(head.address, namespace="ours")
        assert "maxmemory" in host.tinyray("status")
        with pytest.raises(StorageUnavailableError, match="maxmemory"):
            kv._internal_kv_put("other", "value")
        assert (kv._internal_kv_del("key"), fetch(run.remote(abs, -1))) == (1, 1)
        tinyray.kill(tinyray.get_actor("kept"), wait=True)
        assert is_reaped(pid)
        tinyray.shutdown()
    assert "Storage is unreachable" in host.tinyray("status")


@pytest.mark.parametrize("program", SERVERS)
def test_a_head_waits_for_a_redis_that_is_loading(host, tmp_path, program):
    require(program)
    slowly = ("--key-load-delay", 10_000, "--loading-process-events-interval-bytes", 1024)
    with Server(program, tmp_path, "--appendonly", "no", "--rdbcompression", "no", *slowly) as server:
        tell(server, "EVAL \"for i = 1, 400 do redis.call('SET', i, string.rep('x', 2000)) end\" 0")
        assert tell(server, "SAVE") == b"+OK\r\n"
        server.kill()
        server.start(until=b"-LOADING")
        head = host.start_head("--storage", server.url, "--storage-namespace", "blue")
        wait_until(lambda: "is in the cluster" in head.log.read_text())
        assert tell(server, "DBSIZE") == b":401\r\n"


def test_start_says_which_sqlite_file_it_opened(host, tmp_path):
    url = f"sqlite:///{tmp_path.relative_to('/')}/gcs.db"  # a relative path, to SQLAlchemy
    output = host.tinyray("start", "--head", "--port", 0, "--storage", url)
    assert f"The storage is the file {tmp_path}/gcs.db\n" in output and (tmp_path / "gcs.db").exists()
