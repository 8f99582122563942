import pytest

from tinyray._process import machine
from tinyray._raylet.victims import Use, choose_victim


def task(size, is_retriable=True, is_first=True):
    return Use("", size, "task", is_retriable, is_first=is_first)


def actor(size, is_retriable=False):
    return Use("", size, "actor", is_retriable)


CASES = {  # the workers from the oldest on, under a limit of 100
    "the newest": ([task(60), task(30), task(20)], 2, "preempted"),
    "retriable work first": ([task(60), task(60, is_retriable=False)], 0, "preempted"),
    "a task before an actor that cannot restart": ([task(60), actor(60)], 0, "memory_pressure"),
    "what does not fit even alone": ([task(120, is_retriable=False), task(30)], 0, "out_of_memory"),
    "unless earlier tasks may be to blame": ([task(120, is_first=False)], 0, "memory_pressure"),
    "a small task waits for a large one": ([task(98), task(3)], 1, "preempted"),
    "but is not killed for a large actor": ([actor(98), task(3)], 0, "memory_pressure"),
    "a blocked parent will not make room": ([Use("", 60, "blocked task"), task(60)], 1, "memory_pressure"),
    "nor will a task too small to matter": ([task(3, is_retriable=False), task(98)], 1, "memory_pressure"),
    "nor tasks whose end is not enough": ([actor(80), task(30), task(30)], 2, "memory_pressure"),
    "an actor may restart even if it was alone": ([actor(120, is_retriable=True)], 0, "memory_pressure"),
}


@pytest.mark.parametrize(("workers", "index", "cause"), CASES.values(), ids=CASES)
def test_who_is_killed(workers, index, cause):
    uses = [use._replace(started_at=age) for age, use in enumerate(workers)]
    assert choose_victim(uses, sum(use.bytes for use in uses) - 100) == (uses[index], cause)


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/pod/app", {"pod/memory.max": "1000", "pod/memory.current": "900", "pod/app/memory.max": "max"}),
        (
            "4:memory:/pod",
            {"memory/pod/memory.limit_in_bytes": "1000", "memory/pod/memory.usage_in_bytes": "900"},
        ),
    ],
)
def test_a_cgroups_cached_files_count_as_free(tmp_path, line, files):
    prefix = "total_" if "memory" in line else ""
    stat = f"shmem 50\n{prefix}active_file 100\n{prefix}inactive_file 200\n"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).with_name("memory.stat").write_text(stat)
    (tmp_path / "membership").write_text(line)
    (used, total), group = machine.memory_in_use(tmp_path, tmp_path / "membership")
    assert 0 < used < total
    assert group == (600, 1000)
