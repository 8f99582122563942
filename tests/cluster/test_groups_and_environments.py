"""Placement groups and uploads on nodes that are processes of their own, through the loss of the head."""

import os
import signal
from pathlib import Path

import tinyray
from benchmarks.ports import reserved_port
from tests.support import Puppet, fetch, free, run, wait_ended, wait_until, within
from tinyray.util import get_placement_group, placement_group, placement_group_table, remove_placement_group


def look():
    return tinyray.get_runtime_context().get_node_id(), Path("note").read_text()


def test_a_new_head_keeps_groups_and_uploads_and_places_what_was_lost(host, tmp_path):
    options = ("--head", "--port", reserved_port(), "--storage", f"sqlite://{tmp_path}/gcs.db")
    head = host.start(*options)
    other = host.start("--address", head.address, "--labels", "zone=a, disk=ssd")
    (tmp_path / "project").mkdir()
    (tmp_path / "project/note").write_text("hello")
    tinyray.init(head.address, runtime_env={"working_dir": tmp_path / "project"})
    group = placement_group([{"CPU": 1}] * 2, name="pair", bundle_label_selector=[{"disk": "ssd"}, {}])
    actor = Puppet.options(num_cpus=1, **within(group, 0)).remote()
    pid = fetch(actor.pid.remote())
    pending = placement_group([{"later": 1}]).ready()

    os.kill(head.pid, signal.SIGKILL)
    wait_ended(head.pid)
    new_head = host.start(*options, "--resources", '{"later": 1}')
    fetch(pending)
    assert fetch(run.options(**within(group, 1)).remote(look)) == (new_head.id, "hello")
    assert fetch(actor.run.remote(look)) == (other.id, "hello")
    assert fetch(actor.pid.remote()) == pid
    assert placement_group_table(get_placement_group("pair"))["bundles_to_node_id"] == {
        0: other.id,
        1: new_head.id,
    }
    assert free("CPU") == 0
    remove_placement_group(group)
    wait_ended(pid)
    wait_until(lambda: free("CPU") == 2)
