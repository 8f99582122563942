import ctypes
import errno
import os
import resource
import struct
import subprocess
import sys

import pytest

import tinyray
from tests.gcs.servers import require
from tests.support import LARGE, ROOT, echo, fetch
from tinyray._process.machine import usable_cpus, usable_memory_bytes

ALL = len(os.sched_getaffinity(0))


@pytest.mark.parametrize(
    ("membership", "files", "cpus"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000"}, ALL),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "150000 100000"}, 1),
        ("0::/", {"cpu.max": "20000 100000"}, 1),
        ("3:cpu,cpuacct:/a", {"cpu,cpuacct/cpu.cfs_quota_us": "5", "cpu,cpuacct/cpu.cfs_period_us": "5"}, 1),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "5"}, ALL),
    ],
)
def test_the_cpu_count_honours_cgroups_and_their_ancestors(tmp_path, membership, files, cpus):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cpus(tmp_path, tmp_path / "membership") == cpus


def test_the_memory_honours_its_cgroup(tmp_path):
    (tmp_path / "membership").write_text("0::/\n")
    (tmp_path / "memory.max").write_text("5000000\n")
    assert usable_memory_bytes(tmp_path, tmp_path / "membership") == 5_000_000


@pytest.mark.parametrize(
    ("flag", "limit", "size"), [("-v", resource.RLIMIT_AS, 2 << 30), ("-f", resource.RLIMIT_FSIZE, 5_000_000)]
)
def test_the_default_store_fits_under_a_ulimit_and_a_larger_one_is_refused(driver, flag, limit, size):
    def program():
        resource.setrlimit(limit, (size, size))
        with pytest.raises(ValueError, match=f"ulimit {flag}"):
            tinyray.init(num_cpus=1, object_store_memory=size + 1)
        tinyray.init(num_cpus=1)
        refs = [echo.remote(bytes([number]) * LARGE) for number in range(2)]
        refs += [tinyray.put(bytes([number]) * LARGE) for number in range(2, 5)]  # under -f, some spill
        return [value[-1] for value in fetch(refs)]

    assert driver(program).result() == [0, 1, 2, 3, 4]


def test_a_kernel_without_pidfd_open_is_named_as_the_cause(driver):
    def program():
        load, jump_if_equal, give, pidfd_open = 0x20, 0x15, 0x06, 434
        refuse, allow = (give, 0, 0, 0x50000 | errno.ENOSYS), (give, 0, 0, 0x7FFF0000)
        steps = [(load, 0, 0, 0), (jump_if_equal, 0, 1, pidfd_open), refuse, allow]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
        prctl, zero = ctypes.CDLL(None).prctl, ctypes.c_ulong(0)
        assert prctl(38, ctypes.c_ulong(1), zero, zero, zero) == 0  # PR_SET_NO_NEW_PRIVS
        seccomp_filter = struct.pack("HP", len(steps), ctypes.addressof(code))
        assert prctl(22, ctypes.c_ulong(2), seccomp_filter, zero, zero) == 0  # PR_SET_SECCOMP
        with pytest.raises(OSError, match=r"pidfd_open.*Linux 5\.3"):
            tinyray.init(num_cpus=1)

    driver(program).succeed()


@pytest.mark.parametrize(
    "hide",
    [
        ["--mount", "sh", "-c", 'mount -t tmpfs none /proc && exec "$@"', "sh"],
        ["--pid", "--fork"],  # /proc is then that of the outer namespace
    ],
)
@pytest.mark.parametrize("words", [["-c", "import tinyray; tinyray.init()"], ["-m", "tinyray", "status"]])
def test_a_hidden_proc_is_named_as_the_cause(tmp_path, hide, words):
    require("unshare")
    prefix = ["unshare", "--map-root-user", *hide]
    if subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("namespaces cannot be made here")
    variables = {**os.environ, "PYTHONPATH": str(ROOT), "TINYRAY_HOME": str(tmp_path)}
    ended = subprocess.run([*prefix, sys.executable, *words], env=variables, capture_output=True, text=True)
    assert ended.returncode == 1 and "Error: tinyray needs /proc" in ended.stderr.splitlines()[-1]
