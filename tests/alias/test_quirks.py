"""Where Ray and tinyray's own API differ, the alias follows Ray."""


def test_a_generators_error_spares_the_items_before_it(ray_program):
    ray_program(
        """
        import ray

        @ray.remote
        def count(limit, error=None):
            yield from (bytes(size << 20) for size in range(limit))
            if error:
                raise error

        def outcomes(refs):
            futures = [ref.future() for ref in refs]
            return [type(f.exception().cause) if f.exception() else len(f.result()) >> 20 for f in futures]

        ray.init(num_cpus=1)
        assert outcomes([count.options(num_returns=1).remote(1)]) == [0]
        assert outcomes(count.options(num_returns=2).remote(3)) == [0, 1]
        assert outcomes(count.options(num_returns=3).remote(2)) == [0, 1, ValueError]
        assert outcomes(count.options(num_returns=3).remote(1, KeyError)) == [0, KeyError, KeyError]
        assert outcomes(ray.get(count.options(num_returns="dynamic").remote(2, KeyError))) == [0, 1, KeyError]
        """
    ).succeed()


def test_a_call_cannot_return_after_a_cancel_or_an_exit(ray_program):
    ray_program(
        """
        import time, pytest, ray
        from ray import exceptions as x
        from ray._common.test_utils import SignalActor

        @ray.remote(max_restarts=1)
        class Actor:
            def until_cancelled(self, started):
                ray.get(started.send.remote())
                while not ray.get_runtime_context().is_canceled():
                    time.sleep(0.01)

            def stay(self):
                try:
                    ray.actor.exit_actor()
                except BaseException:
                    return "still here"

            def echo(self, values):
                return values[0]

            def __repr__(self):
                return "my name"

        ray.init(num_cpus=1)
        actor, started = Actor.remote(), SignalActor.remote()
        ref = actor.until_cancelled.remote(started)
        ray.get(started.wait.remote())
        ray.cancel(ref)
        with pytest.raises(x.TaskCancelledError):
            ray.get(ref)
        with pytest.raises(IndexError, match="ray::Actor.echo.*repr=my name"):
            ray.get(actor.echo.remote([]))
        with pytest.raises(x.RayActorError):
            ray.get(actor.echo.remote([x.RayActorError()]))
        for method in (actor.stay, actor.__ray_ready__):
            with pytest.raises(x.ActorDiedError, match="died unexpectedly.*exit_actor"):
                ray.get(method.remote())
        """
    ).succeed()


def test_a_handle_found_by_name_does_not_keep_its_actor_alive(ray_program):
    ray_program(
        """
        import os, psutil, pytest, ray
        from ray._common.test_utils import wait_for_condition

        @ray.remote
        class Actor:
            def ping(self):
                return "pong"

            def pid(self):
                return os.getpid()

        ray.init(num_cpus=1)
        first = Actor.options(name="name").remote()
        found = ray.get_actor("name")
        assert found == first and hash(found) == hash(first) and ray.get(found.ping.remote()) == "pong"
        pid = ray.get(found.pid.remote())
        del first
        wait_for_condition(lambda: not ray.util.list_named_actors(), timeout=15)
        wait_for_condition(lambda: not psutil.pid_exists(pid), timeout=15)  # it may answer until then
        with pytest.raises(ray.exceptions.ActorDiedError, match="all references"):
            ray.get(found.ping.remote())
        ray.kill(found)
        """
    ).succeed()


def test_an_id_gives_back_its_ref(ray_program):
    ray_program(
        """
        import pytest, ray
        from ray._raylet import ObjectRef

        ray.init(num_cpus=1)
        echo = ray.remote(lambda value: value)
        ref = echo.remote(1)
        assert type(ref) is ObjectRef and ray.ObjectRef(ref.binary()) == ref
        assert ray._private.worker.get(ray.ObjectRef.from_hex(ref.hex())) == 1
        assert ray.ObjectRef(b"a" * 28) == ray.ObjectRef.from_hex("61" * 28) != ray.ObjectRef.nil()
        with pytest.raises(ValueError, match="length 28"):
            ray.ObjectRef(b"a")
        for argument in (ray.ObjectRef.from_random(), [ray.ObjectRef.from_random()]):
            with pytest.raises(ValueError, match="owner is unknown"):
                echo.remote(argument)
        """
    ).succeed()


def test_arguments_are_checked_when_and_as_ray_checks_them(ray_program):
    ray_program(
        """
        import pickle, threading, pytest, ray

        @ray.remote(num_gpus=1.5)
        class Actor:
            def method(self): ...

        ray.init(num_cpus=1)
        actor = Actor.options(num_gpus=0).remote()
        for error, call in [
            (AssertionError, ray.remote),
            (AssertionError, lambda: ray.method(num_return=2)),
            (ValueError, Actor.remote),
            (TypeError, lambda: Actor.options(enable_task_events=1)),
            (ValueError, lambda: actor.method.options(num_returns="streaming").remote()),
            (ValueError, lambda: ray.get_actor(None)),
        ]:
            with pytest.raises(error):
                call()
        with pytest.warns(DeprecationWarning, match="get_job_id"):
            assert ray.get_runtime_context().job_id.hex() == ray.get_runtime_context().get_job_id()

        class Guarded:
            def __init__(self):
                self.lock = threading.Lock()

        ray.util.register_serializer(Guarded, serializer=lambda _: 5, deserializer=int)
        assert pickle.loads(ray.cloudpickle.dumps(Guarded())) == 5
        ray.shutdown()
        ray.init(num_cpus=1)
        with pytest.raises(ray.exceptions.ActorHandleNotFoundError):
            ray.kill(actor)
        """
    ).succeed()


def test_bundles_show_as_resources(ray_program):
    ray_program(
        """
        import ray
        from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        ray.init(num_cpus=3)
        group = placement_group([{"CPU": 1}, {"CPU": 2}])
        assert group.wait()
        second, both = f"CPU_group_1_{group.id.hex()}", f"CPU_group_{group.id.hex()}"
        assert ray.cluster_resources().items() >= {"CPU": 3, second: 2, both: 3}.items()
        in_second = PlacementGroupSchedulingStrategy(group, 1)
        free = ray.get(ray.remote(scheduling_strategy=in_second)(ray.available_resources).remote())
        assert "CPU" not in free and free[second] >= 1 and free[both] == free[second] + 1
        remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_random()))
        remove_placement_group(group)
        assert both not in ray.cluster_resources() | ray.available_resources()
        """
    ).succeed()


def test_serve_is_tinyrays(ray_program):
    ray_program(
        """
        import pytest, ray
        from ray import serve
        from ray.serve.handle import DeploymentHandle
        from benchmarks.ports import reserved_port

        @serve.deployment(ray_actor_options={"num_cpus": 0})
        class Doubler:
            def __call__(self, number):
                return 2 * number

        ray.init(num_cpus=1)
        serve.start(http_options={"port": reserved_port()})
        handle = serve.run(Doubler.bind())
        assert isinstance(handle, DeploymentHandle) and handle.remote(2).result() == 4
        with pytest.raises(NotImplementedError, match="ray.serve.config.gRPCOptions"):
            serve.config.gRPCOptions()
        serve.shutdown()
        """
    ).succeed()


def test_a_default_for_retries_that_is_no_number_is_named(ray_program, monkeypatch):
    monkeypatch.setenv("RAY_TASK_MAX_RETRIES", "many")
    program = ray_program("import ray; ray.remote(lambda: 1).remote()")
    assert program.wait() == 1
    assert "RAY_TASK_MAX_RETRIES must be a whole number, not 'many'" in program.stderr
