def test_ray_is_tinyray_in_the_driver_the_workers_and_children(ray_program):
    program = ray_program(
        """
        import importlib.metadata, subprocess, sys
        import ray, tinyray
        from ray._common.test_utils import SignalActor, run_string_as_driver, wait_for_condition

        assert sys.argv[1:] == ["-m", "--help"] and __name__ == "__main__"
        assert ray.__version__ == importlib.metadata.version("ray") == "2.61.0"
        context = ray.init(
            num_cpus=1, namespace="n", dashboard_port=None, _temp_dir="/x", _memory=5000,
            _system_config={"object_timeout_milliseconds": 200, "lineage_pinning_enabled": False},
        )

        assert ray.cluster_resources()["memory"] == 5000

        @ray.remote(enable_task_events=False, resources={f"node:{context['node_ip_address']}": 0.1})
        def inside(signal):
            ray.get(signal.wait.remote())
            return ray.get is tinyray.get and ray._private.worker.global_worker.mode == ray.WORKER_MODE

        signal = SignalActor.options(name="signal").remote()
        ref = inside._remote(args=[signal])
        wait_for_condition(lambda: ray.get(signal.cur_num_waiters.remote()) == 1, timeout=30)
        run_string_as_driver(
            "import ray; ray.init('auto', namespace='n'); ray.get(ray.get_actor('signal').send.remote())"
        )
        assert ray.get(ref) is True
        assert ray.get(ray.remote(lambda handle: handle._actor_id).remote(signal)) == signal._actor_id
        assert ray.get_runtime_context().node_id.hex() == ray.nodes()[0]["NodeID"]
        """,
        "-m",
        "--help",
    ).succeed()
    assert "lineage_pinning_enabled" in program.stderr and "object_timeout" not in program.stderr


def test_what_tinyray_lacks_imports_and_raises_on_use(ray_program):
    ray_program(
        """
        import typing, pytest, ray
        import ray.rllib.algorithms.ppo
        from ray import tune
        from ray.data import Dataset
        from ray.exceptions import ObjectLostError, ObjectReconstructionFailedError
        from ray.util.multiprocessing import Pool
        from ray.util.queue import *

        class Mine(Dataset):
            def join(self, other: Dataset | None) -> typing.Optional[Dataset[int]]: ...

        assert not isinstance([], Dataset) and issubclass(ObjectReconstructionFailedError, ObjectLostError)
        for use in (Mine, ray.data.range, tune.Tuner, ray.train.report, ray.rllib.algorithms.ppo.PPO):
            with pytest.raises(NotImplementedError, match='engine="ray"'):
                use()
        with pytest.raises(NotImplementedError, match="Ray Client"):
            ray.init("ray://localhost:10001")
        with pytest.raises(RuntimeError, match="num_cpu"):
            ray.init(num_cpu=1)
        with pytest.raises(ModuleNotFoundError):
            import ray.no_such_module
        assert not hasattr(ray, "no_such_name") and not hasattr(ray.util, "no_such_name")
        assert Queue.__module__ == "tinyray.util.queue" and not ray.is_initialized()
        """
    ).succeed()


def test_a_cluster_takes_rays_arguments_and_is_what_init_joins(ray_program):
    ray_program(
        """
        import ray
        from ray.cluster_utils import Cluster
        from ray.util.multiprocessing import Pool

        cluster = Cluster(initialize_head=True, head_node_args={"dashboard_port": None, "min_worker_port": 0})
        node = cluster.add_node(num_cpus=2)
        with Pool(1) as pool:
            assert isinstance(next(pool.imap(int, "x")).underlying, ValueError)
        assert ray.cluster_resources()["CPU"] == 3 and ray.cluster_resources()["node:__internal_head__"] == 1
        node.kill_raylet()
        assert ray.cluster_resources()["CPU"] == 1
        cluster.shutdown()
        assert ray.init()["address"] != node.gcs_address
        """
    ).succeed()


def test_errors_refs_and_tables_have_rays_shape(ray_program):
    ray_program(
        """
        import os, pytest, ray
        from ray import exceptions as x
        from ray._private.test_utils import placement_group_assert_no_leak

        assert x.RayActorError(actor_id="a", error_msg="m", preempted=True).preempted
        assert x.RuntimeEnvSetupError(error_message="m").error_message == "m"
        assert not x.TaskCancelledError().args
        assert str(x.TaskUnschedulableError("m")) == "Task not schedulable: m"
        assert x.RayTaskError("f", "text", KeyError(), proctitle="p", pid=1).pid == 1
        assert ray.ObjectRef.nil().is_nil() and ray.util.accelerators.NVIDIA_TESLA_T4 == "T4"
        with pytest.raises(ValueError, match="no owner"):
            ray.get(ray.ObjectRef.from_random())

        @ray.remote(object_store_memory=1, enable_tensor_transport=False)
        class Actor:
            def fail(self):
                raise KeyError(os.getpid())

        actor = Actor.remote()
        error = actor.fail.remote().future().exception()
        assert isinstance(x.RayError.from_bytes(error.to_bytes()), KeyError)
        assert error.pid == error.args[0] == ray._private.state.actors(actor._actor_id.hex())["Pid"]
        with pytest.raises(NotImplementedError, match="enable_tensor_transport"):
            Actor.options(enable_tensor_transport=True)
        large = ray.put(bytes(1 << 20))
        assert ray.experimental.get_object_locations([large])[large]["node_ids"] == [ray.nodes()[0]["NodeID"]]
        placement_group_assert_no_leak([ray.util.placement_group([{"CPU": 1}])])
        assert list(ray.experimental.tqdm_ray.tqdm("ab")) == ["a", "b"]
        """
    ).succeed()


def test_run_takes_a_module_and_passes_on_its_exit_code(python, tmp_path):
    (tmp_path / "tool.py").write_text(
        "import ray, sys; sys.exit(7 if 'tinyray' in ray.get.__module__ else 0)"
    )
    assert python("-m", "tinyray", "run", "-m", "tool", cwd=tmp_path).wait() == 7
    missing = python("-m", "tinyray", "run", "tool", cwd=tmp_path)
    assert missing.wait() == 2 and "write -m" in missing.stderr


def test_ray_can_be_imported_lazily(ray_program):
    ray_program(
        """
        import importlib.util, sys

        spec = importlib.util.find_spec("ray")
        spec.loader = importlib.util.LazyLoader(spec.loader)
        ray = sys.modules["ray"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(ray)
        assert not ray.is_initialized() and ray.util.queue.Queue.__module__ == "tinyray.util.queue"
        """
    ).succeed()


def test_the_alias_is_refused_once_it_is_too_late(python):
    late = python("-c", "import sys, tinyray; sys.modules['ray'] = sys; tinyray.alias_as_ray()")
    assert late.wait() == 1 and "imported already" in late.stderr


def test_the_pytest_option_comes_before_conftest(python, tmp_path):
    (tmp_path / "conftest.py").write_text("import ray")
    (tmp_path / "test_it.py").write_text("import ray, tinyray\ndef test_it(): assert ray.put is tinyray.put")
    assert "1 passed" in python("-m", "pytest", "--tinyray-as-ray", cwd=tmp_path).succeed().stdout


def test_the_alias_patches_nothing(python):
    source = """
import importlib, pkgutil, sys, tinyray

for found in pkgutil.walk_packages(tinyray.__path__, "tinyray."):
    if not any(word in found.name for word in ("_compat.", "__main__", "serve.", "dask")):
        importlib.import_module(found.name)
modules = [module for name, module in sys.modules.items() if name.partition(".")[0] == "tinyray"]
classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
tables = [value for module in modules for name, value in vars(module).items() if name.startswith("FOR_")]

def contents():
    return {
        (repr(holder), name): value
        for holder in [*modules, *classes, *tables]
        for name, value in (holder if isinstance(holder, dict) else vars(holder)).items()
        if not isinstance(value, type(sys))  # importing a module sets it on its package
    }

before = contents()
assert not hasattr(tinyray.ObjectRef, "nil") and not hasattr(tinyray.remote(abs), "bind")
tinyray.alias_as_ray()
import ray, ray.dag, ray.runtime_context, ray._private.worker, ray.cluster_utils, ray.util.multiprocessing
assert ray.ObjectRef.nil().is_nil() and hasattr(tinyray.remote(abs), "bind")
after = contents()
assert len(before) > 1000
assert not (changed := [key for key in before | after if before.get(key) is not after.get(key)]), changed

from tinyray._differences import process
for cls, extras in process.differences.attributes.items():
    assert issubclass(cls, Exception) or extras.keys() <= vars(cls).keys(), f"{cls} does not name them all"
"""
    python("-c", source).succeed()


def test_no_use_of_a_name_that_tinyray_lacks_goes_on_for_ever(ray_program):
    ray_program(
        """
        import pytest, ray
        from ray._private import ray_option_utils
        from ray.data import Dataset

        def climb(node):
            while node:
                node = node.parent

        for use in (list, dict, reversed, sorted, ",".join, climb, lambda x: 1 in x, lambda x: print(*x)):
            with pytest.raises((NotImplementedError, TypeError)):
                use(Dataset)
        with pytest.raises(NotImplementedError, match="ray.data.Dataset"):
            "name" in Dataset
        from ray.job_submission import JobStatus
        with pytest.raises(NotImplementedError, match="JobStatus.SUCCEEDED"):
            while "SUCCEEDED" != JobStatus.SUCCEEDED:
                pass
        assert "label_selector" in ray_option_utils.task_options
        """
    ).succeed()


def test_free_drops_values_whose_refs_are_still_held(ray_program):
    ray_program(
        """
        import pytest, ray
        from ray._private.internal_api import free

        ray.init(num_cpus=1, object_store_memory=100 << 20, object_spilling_directory=False)
        make = ray.remote(lambda: bytes(60 << 20))
        refs = [ray.put(1)]
        free(refs[0])
        for start in (lambda: ray.put(bytes(60 << 20)), make.remote, make.remote):  # only one fits
            refs.append(start())
            assert len(ray.get(refs[-1])) == 60 << 20
            ray.internal.free(refs)
        for ref in (*refs, ray.remote(len).remote(refs[-1])):
            with pytest.raises(ray.exceptions.ObjectFreedError):
                ray.get(ref)
        free([])
        with pytest.raises(TypeError, match="free"):
            free([1])
        """
    ).succeed()


def test_serves_names_come_from_the_modules_that_ray_has_them_in(ray_program):
    ray_program(
        """
        from ray.serve.deployment import Application
        from ray.serve.batching import batch
        from ray.serve._private.common import DeploymentStatus, ReplicaState
        from ray.serve.schema import ApplicationStatus, ProxyStatus
        from ray import serve

        assert isinstance(serve.deployment(lambda: 1).bind(), Application)
        assert batch is serve.batch
        assert DeploymentStatus.HEALTHY == ProxyStatus.HEALTHY == "HEALTHY"
        assert ApplicationStatus.DEPLOY_FAILED != ReplicaState.RUNNING == "RUNNING"
        """
    ).succeed()
