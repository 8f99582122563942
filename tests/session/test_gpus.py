"""Which devices work gets. No GPU is needed."""

import os
import subprocess

import pytest

import tinyray
from tests.gcs.servers import require
from tests.support import Puppet, fetch, run
from tinyray._process import gpu
from tinyray.cluster_utils import Cluster

VARIABLE = "CUDA_VISIBLE_DEVICES"
MIG = "MIG-GPU-8932f937/1/0"

pytestmark = pytest.mark.usefixtures("shutdown_after")


def look():
    named = tinyray.get_runtime_context().get_accelerator_ids()["GPU"]
    assert named == list(map(str, tinyray.get_gpu_ids()))
    return tinyray.get_gpu_ids(), os.environ.get(VARIABLE)


@pytest.mark.parametrize(
    ("visible", "ids"), [("3, 2", [3, 2]), (f"GPU-8932f937,{MIG}", ["GPU-8932f937", MIG])]
)
def test_work_gets_the_devices_that_its_node_may_use(monkeypatch, visible, ids):
    monkeypatch.setenv(VARIABLE, visible)
    tinyray.init(num_cpus=2, num_gpus=2)
    assert fetch(run.options(num_gpus=2).remote(look)) == (ids, ",".join(map(str, ids)))
    actors = [Puppet.options(num_gpus=1).remote() for _ in ids]
    seen = fetch([actor.run.remote(look) for actor in actors])
    assert sorted(seen) == sorted(([name], str(name)) for name in ids)


@pytest.mark.parametrize("visible", ["", "-1", "NoDevFiles", "0", "0,-1,1", "0,0"])
def test_a_node_is_refused_more_gpus_than_are_visible(monkeypatch, visible):
    monkeypatch.setenv(VARIABLE, visible)
    with pytest.raises(ValueError, match=VARIABLE):
        tinyray.init(num_gpus=2)


def test_neither_a_driver_nor_an_environment_gets_a_device_outside_the_nodes(monkeypatch):
    monkeypatch.setenv(VARIABLE, "4,5")
    with Cluster(initialize_head=True, head_node_args={"num_gpus": 2}) as cluster:
        monkeypatch.setenv(VARIABLE, "0")
        cluster.connect()
        assert fetch(run.remote(look)) == ([], "4,5")
        for chosen, device in ((None, 4), ("7", 4), ("5", 5)):
            environment = {"env_vars": {VARIABLE: chosen}} if chosen else {}
            actor = Puppet.options(num_gpus=1, runtime_env=environment).remote()
            assert fetch(actor.run.remote(look)) == ([device], str(device))
            tinyray.kill(actor, wait=True)


def test_a_worker_serves_one_set_of_devices_for_all_its_life(monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)
    tinyray.init(num_cpus=1, num_gpus=2)
    where = tinyray.remote(max_calls=0)(lambda: (os.getpid(), os.environ.get(VARIABLE)))
    seen = [fetch(where.options(num_gpus=count).remote()) for count in (0, 1, 1, 2, 0)]
    assert [devices for _, devices in seen] == [None, "0", "0", "0,1", None]
    assert seen[1] == seen[2]
    assert len({pid for pid, _ in seen}) == len(set(seen))


def test_nvidias_library_counts_the_devices(monkeypatch, tmp_path):
    require("cc")
    source = """
        int nvmlInit_v2(void) { return 0; }
        int nvmlShutdown(void) { return 0; }
        int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
    """
    subprocess.run(
        ["cc", "-shared", "-o", tmp_path / "nvml.so", "-xc", "-"], input=source.encode(), check=True
    )
    monkeypatch.setattr(gpu, "_NVML", str(tmp_path / "nvml.so"))
    monkeypatch.delenv(VARIABLE, raising=False)
    assert gpu.count() == 2
    counts = {"": 0, "-1": 0, "NoDevFiles": 0, "1": 1, "1,0": 2, "0,7,1": 1, "MIG-a,MIG-b,MIG-c": 3}
    for visible, count in counts.items():
        monkeypatch.setenv(VARIABLE, visible)
        assert gpu.count() == count, visible
