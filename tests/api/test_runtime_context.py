import pytest

import tinyray
from tests.support import Puppet, fetch, run

pytestmark = pytest.mark.portable


def test_the_context_tells_job_node_task_and_actor(session):
    def describe():
        context = tinyray.get_runtime_context()
        shared = tinyray.is_initialized(), context.get_job_id(), context.get_node_id(), context.namespace
        return {"shared": shared, "task": context.get_task_id(), "actor": context.get_actor_id()}

    actor = Puppet.remote()
    driver = describe()
    tasks = fetch([run.remote(describe) for _ in range(2)])
    calls = fetch([actor.run.remote(describe) for _ in range(2)])
    assert {place["shared"] for place in tasks + calls} == {driver["shared"]}
    assert len({place["task"] for place in tasks + calls} - {None}) == 4
    assert driver["task"] is driver["actor"] is tasks[0]["actor"] is None
    assert calls[0]["actor"] == calls[1]["actor"] is not None


def test_nodes_describes_the_one_node_to_drivers_and_tasks(session):
    for (node,) in (tinyray.nodes(), fetch(run.remote(lambda: tinyray.nodes()))):
        assert node["NodeID"] == tinyray.get_runtime_context().get_node_id()
        assert node["Alive"] is True
        assert node["Resources"]["CPU"] == 2
        assert isinstance(node["NodeManagerAddress"], str)
