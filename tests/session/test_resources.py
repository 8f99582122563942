import os

import pytest

import tinyray
from tests.support import Puppet, echo, fetch, free, is_pending, run, wait_until

pytestmark = pytest.mark.usefixtures("shutdown_after")


def test_a_custom_resource_bounds_the_tasks_that_name_it(board):
    tinyray.init(num_cpus=8, resources={"disk": 1})
    refs = [run.options(resources={"disk": 0.3}).remote(board.pause, "task") for _ in range(4)]
    board.wait("task", 3)
    assert is_pending(refs[-1])
    assert board.count("task") == 3
    board.resume("task")
    fetch(refs)
    wait_until(lambda: free("disk") == 1)


def test_a_blocked_task_lends_only_its_cpu(board):
    tinyray.init(num_cpus=1, resources={"disk": 1})
    run.options(resources={"disk": 1}).remote(lambda: tinyray.get(run.remote(board.pause, "child")))
    board.wait("child")
    assert free("disk") == 0


def test_an_actor_that_names_another_resource_takes_a_cpu():
    tinyray.init(num_cpus=2, resources={"disk": 1})
    actor = Puppet.options(resources={"disk": 1}).remote()
    fetch(actor.pid.remote())
    wait_until(lambda: (free("CPU"), free("disk")) == (1, 0))


def test_gpus_are_handed_out_through_cuda_visible_devices(monkeypatch):
    def devices():
        return os.environ.get("CUDA_VISIBLE_DEVICES")

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    tinyray.init(num_cpus=4, num_gpus=2)
    assert sorted(fetch(run.options(num_gpus=2).remote(devices)).split(",")) == ["0", "1"]
    assert not fetch(run.remote(devices))
    actors = [Puppet.options(num_gpus=share).remote() for share in (1, 0.5, 0.5)]
    whole, half, other_half = fetch([actor.run.remote(devices) for actor in actors])
    assert half == other_half
    assert {whole, half} == {"0", "1"}


def test_gpus_come_from_those_that_the_driver_can_see(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5")
    tinyray.init(num_cpus=1, num_gpus=1)
    assert fetch(run.options(num_gpus=1).remote(os.getenv, "CUDA_VISIBLE_DEVICES")) == "5"


def test_work_that_no_node_can_hold_warns_naming_the_resource(caplog):
    tinyray.init(num_cpus=1)
    task = echo.options(resources={"unobtainium": 1}).remote()
    actor = Puppet.options(resources={"kryptonite": 1}).remote()
    wait_until(lambda: "unobtainium" in caplog.text and "kryptonite" in caplog.text)
    assert {record.name.partition(".")[0] for record in caplog.records} == {"tinyray"}
    assert is_pending(task)
    assert is_pending(actor.pid.remote())


def test_work_that_only_waits_its_turn_does_not_warn(caplog, board):
    tinyray.init(num_cpus=1)
    refs = [run.remote(board.pause, "task") for _ in range(3)]
    board.wait("task")
    assert is_pending(refs[-1])
    board.resume("task")
    fetch(refs)
    assert caplog.text == ""
