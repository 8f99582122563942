import os

import tinyray
from tests.support import Puppet, echo, fetch, run, wait_until
from tinyray._core_worker import normal_submitter
from tinyray.util import state


def test_a_task_is_not_left_behind_whatever_took_its_idle_lease(cluster, monkeypatch):
    monkeypatch.setattr(normal_submitter, "_IDLE_TICKS", 10**9)  # this driver would keep its lease for ever
    whole_node = run.options(num_cpus=2)

    def block():
        tinyray.get(echo.options(resources={"absent": 1}).remote())

    other_caller = Puppet.remote()
    fetch(other_caller.pid.remote())
    first = fetch(whole_node.remote(os.getpid))
    fetch(other_caller.keep_result.remote(lambda: [whole_node.remote(block)]))
    wait_until(lambda: state.list_workers(filters=[("pid", "=", first), ("state", "=", "BLOCKED")]))
    assert fetch(whole_node.remote(os.getpid)) != first
