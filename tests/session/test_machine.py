import os

import pytest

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
