"""The `tinyray_explore` mark, as a user's pytest runs it."""

import re

SUITE = """
import asyncio, os, time, unittest
import pytest, ray, trio
from ray.util.queue import Queue

@ray.remote
def add(queue):
    count = queue.qsize()
    if "DEBUG" in os.environ:
        del os.environ["DEBUG"]
        breakpoint()
    queue.put(count)

def race():
    queue = Queue()
    ray.get([add.remote(queue), add.remote(queue)])
    assert [queue.get(), queue.get()] == [0, 1]

@pytest.mark.tinyray_explore(runs=100)
def test_race(tmp_path):
    ray.init(num_cpus=4)
    race()
    ray.shutdown()

@pytest.mark.tinyray_explore
class Case(unittest.TestCase):
    def test_case(self):
        race()

@pytest.mark.tinyray_explore
@pytest.mark.trio
async def test_trio():
    await trio.sleep(3600)
    race()

@pytest.mark.tinyray_explore
async def test_asyncio():
    await asyncio.sleep(3600)
    race()

@pytest.mark.tinyray_explore(runs=3)
@pytest.mark.tinyray(nodes=[{"num_cpus": 3}], namespace="mine")
def test_shape():
    assert ray.cluster_resources()["CPU"] == 3
    assert ray.get_runtime_context().namespace == "mine"
    queue = Queue(actor_options={"name": "jobs"})
    ray.kill(ray.get_actor("jobs"))
    with pytest.raises(ray.exceptions.RayActorError):
        queue.put(1)

@pytest.mark.tinyray_explore(runs=2)
@pytest.mark.asyncio
async def test_under_pytest_asyncio():
    await asyncio.sleep(3600)
    assert abs(asyncio.get_running_loop().time() - time.monotonic()) < 1

@pytest.mark.tinyray_explore
@pytest.mark.tinyray(strict=True)
def test_strict():
    ray.wait([ray.remote(lambda: 1 / 0).remote()])

@pytest.mark.tinyray_explore
def test_skip():
    pytest.skip("not today")

@pytest.mark.tinyray_explore(crahses=1)
def test_typo():
    pass
"""


def test_marked_tests_are_explored_and_replayed_in_another_process_and_under_pdb(python, tmp_path):
    def run_pytest(*arguments, **options):
        program = python(
            "-m", "pytest", "--tinyray-as-ray", "--tb=short", *arguments, cwd=tmp_path, **options
        )
        assert program.wait() == 1, program.stdout + program.stderr
        return program.stdout

    def story_in(output):
        return re.findall(r"^E? +((?:the driver|add#|_Queue).*)", output.partition("To replay it")[0], re.M)

    (tmp_path / "test_it.py").write_text(SUITE)
    first = run_pytest(env={"PYTHONHASHSEED": "1"})
    assert "6 failed, 2 passed, 1 skipped" in first
    assert len(re.findall(r"^E +\S*ScheduleFailure: run \d+ of \d+ failed: AssertionError", first, re.M)) == 5
    assert "'crashes'" in first
    assert "leaves an unfetched error of" in first

    seed = re.search(r"--tinyray-seed=\d+", first)[0]
    again = run_pytest(
        seed, "-k", "test_race", env={"DEBUG": "", "PYTHONHASHSEED": "2"}, stdin="p 100 + count\nn\nn\nc\n"
    )
    assert "(Pdb) 100" in again
    assert "the replayed run failed" in again
    assert story_in(again) == story_in(first) != []
