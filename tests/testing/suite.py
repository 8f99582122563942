"""A user's suite, which `test_plugin.py` runs. The tests not named `test_passes...` are meant to fail."""

import dataclasses
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import tinyray
from tinyray.testing import _audit

_audit._SETTLING_SECONDS = 0.2  # each planted leak would wait it out
LARGE = 1 << 20
addresses = []


@dataclasses.dataclass
class Point:
    x: int


def helper(point):
    if point.x < 0:
        return None  # never
    return Point(point.x + 1)  # in a worker


@tinyray.remote
def step(point):
    return helper(point)  # in a worker


@tinyray.remote
def nap(path=None):
    if path:
        path.touch()
    time.sleep(300)


@tinyray.remote
def call(function):
    return function()


@tinyray.remote
class Counter:
    def __init__(self, *kept):
        self.kept = kept  # in a worker

    def say(self, text):
        print(text)  # in a worker

    def keep(self, refs):
        self.kept = tinyray.get(refs), tinyray.put(bytes(LARGE))


def test_passes_with_code_from_the_test_module(tinyray_cluster):
    assert tinyray.get(step.remote(Point(1))) == Point(2)
    assert tinyray.cluster_resources()["CPU"] == 2


@pytest.mark.trio
async def test_passes_under_trio(tinyray_cluster):
    assert await step.remote(Point(1)) == Point(2)


@pytest.mark.asyncio
async def test_passes_under_asyncio(tinyray_cluster):
    assert await step.remote(Point(1)) == Point(2)


@pytest.mark.tinyray(nodes=[{"num_cpus": 1}, {"num_cpus": 3, "resources": {"disk": 1}}])
def test_passes_on_a_shaped_cluster(tinyray_cluster):
    assert [node["Resources"]["CPU"] for node in tinyray.nodes()] == [1, 3]


def test_passes_with_refs_handles_tasks_and_a_detached_actor_left(tinyray_cluster):
    import numpy

    detached = Counter.options(name="kept", lifetime="detached", num_cpus=1).remote()
    ref = tinyray.put(numpy.zeros(LARGE))
    tinyray.get(detached.keep.remote([ref]))
    sys.held = ref, tinyray.get(ref), Counter.remote(), nap.remote()


def test_passes_on_the_shared_cluster(tinyray_shared):
    addresses.append((tinyray_shared.address, tinyray.get_runtime_context().get_job_id()))
    tinyray_shared.faults.drop("ListNodes")


def test_passes_as_a_new_job_on_the_same_cluster_with_no_faults(tinyray_shared):
    ((address, job),) = addresses
    assert tinyray_shared.address == address
    assert tinyray.get_runtime_context().get_job_id() != job
    assert len(tinyray.nodes()) == 1


@pytest.mark.tinyray(strict=True)
def test_passes_strictly_having_fetched_its_error(tinyray_cluster):
    with pytest.raises(ZeroDivisionError):
        tinyray.get(step.remote(call.remote(lambda: 1 / 0)))
    tinyray.cancel(nap.remote())


def test_leaks_a_stray(tinyray_cluster):
    spared = {**os.environ, "TINYRAY_OUTLIVE_WORKER": "1"}
    start = call.remote(lambda: subprocess.Popen(["sleep", "300"], env=spared, start_new_session=True).pid)
    Path("stray").write_text(str(tinyray.get(start)))


@pytest.fixture
def other_driver():
    program = f"""
import sys, tinyray
tinyray.init(input())
class Counter: ...
held = tinyray.remote(num_cpus=1)(Counter).remote(), tinyray.put(bytes({LARGE}))
print(tinyray.get(held[0].__ray_ready__.remote()), flush=True)
sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], text=True, **pipes) as process:
        yield process


def test_leaks_a_job(other_driver, tinyray_cluster):
    print(tinyray_cluster.address, file=other_driver.stdin, flush=True)
    assert other_driver.stdout.readline() == "True\n"


def test_leaks_a_resource(tinyray_shared):
    raylet = tinyray_shared._embedded.raylets[tinyray_shared.head_node.node_id].value
    raylet.scheduler.table.ledger.available["CPU"] //= 2
    raylet.objects.store.allocator.allocate(LARGE)


def test_passes_on_a_shared_cluster_after_a_leak(tinyray_shared):
    assert tinyray.available_resources()["CPU"] == 2


def test_passes_having_crashed_the_shared_head(tinyray_shared):
    tinyray_shared.faults.crash(tinyray_shared.head_node)


def test_passes_on_a_shared_cluster_after_a_crash(tinyray_shared):
    assert tinyray.get(step.remote(Point(1)), timeout=30) == Point(2)


@pytest.mark.tinyray(strict=True)
def test_strict_with_a_running_task(tinyray_cluster):
    nap.remote()


@pytest.mark.tinyray(strict=True)
def test_strict_with_a_running_grandchild(tinyray_cluster, tmp_path):
    path = tmp_path / "started"
    tinyray.get(call.remote(lambda: [nap.remote(path)]))
    while not path.exists():
        time.sleep(0.005)


@pytest.mark.tinyray(strict=True)
def test_strict_with_an_unfetched_error(tinyray_cluster):
    tinyray.wait([call.remote(lambda: 1 / 0)])


@pytest.mark.tinyray(stritc=True)
def test_a_misspelt_option(tinyray_cluster):
    raise AssertionError  # never


@pytest.mark.tinyray(nodes=[{}])
def test_shaping_the_shared_cluster(tinyray_shared):
    raise AssertionError  # never


def test_fails_with_a_story(tinyray_cluster):
    tinyray_cluster.faults.drop("KillLocalActor", times=1)
    doomed, speaker = Counter.remote(), Counter.remote()
    tinyray.get([doomed.say.remote("hello"), speaker.say.remote("hello")])
    tinyray.kill(doomed, wait=True)
    tinyray_cluster.faults.delay("ShowOutput", seconds=0.1)
    tinyray.get(speaker.say.remote("last words"))
    raise AssertionError("on purpose")
