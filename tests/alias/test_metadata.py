PROGRAM = """
import inspect
import ray

def doubling(submit):
    return lambda args, kwargs: submit([2 * args[0]], kwargs)

def identity(value):
    return value

identity.__ray_invocation_decorator__ = doubling

@ray.remote(num_cpus=0)
class Base:
    def pair(self, value):
        return value, ray.get_runtime_context().current_placement_group_id

    pair.__ray_num_returns__ = 2
    pair.__ray_invocation_decorator__ = doubling

@ray.remote
class Child(Base.__ray_actor_class__): ...

assert Base.__ray_metadata__.num_cpus == Base._default_options["num_cpus"] == 0
assert issubclass(Child.__ray_metadata__.modified_class, Base.__ray_actor_class__)
task = ray.remote(identity)
assert (task._function(1), list(inspect.signature(task._function).parameters)) == (1, ["value"])

ray.init(num_cpus=1)
assert ray.get([task.remote(1), task.remote(2)]) == [2, 4]
assert ray.get_runtime_context().current_placement_group_id.is_nil()
group = ray.util.placement_group([{"CPU": 1}])
assert ray.get(Child.options(placement_group=group).remote().pair.remote(3)) == [6, group.id]
assert ray.util.placement_group_table(group)["state"] == "CREATED"
from ray.util.placement_group import PlacementGroup, validate_placement_group
validate_placement_group([{"CPU": 1}], "SPREAD")
assert PlacementGroup(ray.PlacementGroupID.from_hex(group.id.hex())) == group
from ray._private.test_utils import placement_group_assert_no_leak
placement_group_assert_no_leak([group])
print("done")
"""


def test_rays_attributes_of_functions_and_actor_classes_are_there(python, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    program = python("-m", "tinyray", "run", tmp_path / "program.py")
    program.succeed()
    assert "done" in program.stdout
