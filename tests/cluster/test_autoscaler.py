import itertools
import os
import re
import signal
from collections import Counter
from random import Random

import pytest
import trio

import tinyray
from tests.support import LARGE, PATIENCE, Puppet, fetch, pinned_to, run, wait_until
from tinyray._autoscaler import scaler
from tinyray._autoscaler.config import parse_config, read_text
from tinyray._autoscaler.packing import Room, Work, plan_nodes, waiting_work
from tinyray._model.groups import Bundle, GroupSpec, GroupView
from tinyray._model.resources import LabelTest, to_amounts, to_shape
from tinyray._wire.loop import open_loop
from tinyray.autoscaler import NodeProvider, NodeType

pytestmark = pytest.mark.long

SMALL = "[node_types.small]\nnum_cpus = 2\nmax_nodes = 3\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "node_types is missing"),
        ("node_types = 3", "node_types must be a table"),
        ("[[node_types]]", "node_types must be a table"),
        ("[node_types.small]\nnum_cpus = 1", "node_types.small.max_nodes is missing"),
        ("[node_types.small]\nmax_nodes = 1", "node_types.small.num_cpus is missing"),
        (SMALL + "min_node = 1", "node_types.small.min_node is not a key: did you mean min_nodes?"),
        (SMALL + "min_nodes = 4", "node_types.small.min_nodes is 4"),
        (SMALL + "min_nodes = -1", "node_types.small.min_nodes must be"),
        (SMALL + "min_nodes = true", "node_types.small.min_nodes must be"),
        (SMALL + "num_gpus = 0.5", "node_types.small.num_gpus must be"),
        (SMALL + "memory = nan", "node_types.small.memory must be"),
        (SMALL + "resources = {disk = '1'}", "node_types.small.resources.disk must be"),
        (SMALL + "resources = {CPU = 1}", "node_types.small.resources.CPU is set with"),
        (SMALL + "labels = {zone = 1}", "node_types.small.labels.zone must be"),
        (SMALL + "idle_timeout = 1", "node_types.small.idle_timeout is not a key"),
        ("idle_timeout = '1m'\n" + SMALL, "idle_timeout must be"),
        (SMALL + "[provider]\nclass = 'Mine'", "provider.class must be"),
        (SMALL + "[provider]\nregion = 'north'", "provider.region is not a key"),
        (SMALL + "num_cpus = 3\n", "num_cpus: Cannot overwrite a value (at line 4"),
        (SMALL + "memory = 4 GB", "memory: "),
        (SMALL + "memory =\xa04", r"in 'memory =\xa04'"),
        (SMALL + "labels = '''", "labels: "),
    ],
)
def test_a_mistake_in_the_file_names_its_key(text, cause):
    with pytest.raises(ValueError, match=re.escape(cause)):
        parse_config(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_windows_is_read(tmp_path, encoding):
    (tmp_path / "file").write_text(SMALL, encoding=encoding, newline="\r\n")
    assert parse_config(read_text(tmp_path / "file")).node_types == {
        "small": NodeType("small", 0, 3, {"CPU": 2})
    }


TYPES = [NodeType("gpu", 0, 1, {"CPU": 2, "GPU": 1}), NodeType("cpu", 0, 3, {"CPU": 2})]


@pytest.mark.parametrize(
    ("waiting", "free_cpus", "counts", "expected"),
    [
        ([({"CPU": 1}, 3)], 0, {}, {"cpu": 2}),
        ([({"CPU": 1}, 3)], 3, {}, {}),
        ([({"CPU": 1}, 10**9)], 0, {"cpu": 1}, {"cpu": 2, "gpu": 1}),
        ([({"CPU": 1}, 1), ({"CPU": 1, "GPU": 1}, 1)], 0, {}, {"gpu": 1}),
        ([({"CPU": 3}, 1), ({"TPU": 1}, 1), ({}, 5)], 0, {}, {}),
    ],
)
def test_the_nodes_that_demand_calls_for(waiting, free_cpus, counts, expected):
    shapes = {Work(to_shape(needs)): count for needs, count in waiting}
    assert (
        plan_nodes(shapes, {"a": Room(to_amounts({"CPU": free_cpus}), {})}, Counter(counts), TYPES).launches
        == expected
    )


@pytest.mark.parametrize(("strategy", "nodes"), [("PACK", 1), ("STRICT_PACK", 1), ("STRICT_SPREAD", 2)])
def test_a_pending_placement_group_is_demand(strategy, nodes):
    spec = GroupSpec("group", (Bundle(to_shape({"CPU": 0.5})),) * 3, strategy, "")
    waiting = waiting_work([], [GroupView(spec, "PENDING", ("",) * 3)], TYPES)
    assert plan_nodes(waiting, {"a": Room(to_amounts({"CPU": 1}), {})}, Counter(), TYPES).launches == {
        "cpu": nodes
    }


@pytest.mark.parametrize(
    ("strategy", "zones", "expected"),
    [
        ("PACK", "ab", {"a": 1, "b": 1}),
        ("STRICT_PACK", "bb", {"b": 1}),
        ("STRICT_PACK", "ab", {}),
        ("STRICT_SPREAD", "bb", {"b": 2}),
    ],
)
def test_the_labels_of_bundles_choose_the_type(strategy, zones, expected):
    types = [NodeType(zone, 0, 3, {"CPU": 2}, labels={"zone": zone}) for zone in "ab"]
    bundles = tuple(Bundle(to_shape({"CPU": 1}), (LabelTest("zone", (zone,)),)) for zone in zones)
    waiting = waiting_work(
        [], [GroupView(GroupSpec("group", bundles, strategy, ""), "PENDING", ("", ""))], types
    )
    unlabelled = {"head": Room(to_amounts({"CPU": 8}), {})}
    assert plan_nodes(waiting, unlabelled, Counter(), types).launches == expected


class Unreliable(NodeProvider):
    """Its first list is nonsense, and its machines never join."""

    def __init__(self):
        super().__init__("127.0.0.1:1", {})
        self.machines = {}
        self.lists = 0
        self.calls = []

    def list_nodes(self):
        self.lists += 1
        return dict(self.machines) if self.lists > 1 else None

    def create_node(self, launch_id, node_type, labels):
        self.machines = {launch_id: node_type.name}
        self.calls.append("create")

    def terminate_node(self, launch_id):
        self.machines = {}
        self.calls.append("terminate")


async def test_a_machine_that_never_joins_is_ended_and_replaced(monkeypatch, caplog):
    class EmptyCluster:
        async def call_gcs(self, request):
            return ()

    monkeypatch.setattr(scaler, "_ROUND_SECONDS", 0.005)
    config, provider = parse_config("start_timeout = 0.3\n" + SMALL + "min_nodes = 1"), Unreliable()
    with trio.fail_after(PATIENCE):
        async with open_loop() as loop:
            loop.spawn(scaler.Autoscaler(loop, EmptyCluster(), Random(), config, provider).run)
            while provider.calls.count("create") < 2:
                await trio.sleep(0.01)
    assert [call for call, _ in itertools.groupby(provider.calls)][:3] == ["create", "terminate", "create"]
    assert "skips a round" in caplog.text and "tries again in 1 s" in caplog.text


def test_a_provider_that_cannot_be_loaded_is_named(host):
    (host.folder / "scale.toml").write_text(SMALL + "[provider]\nclass = 'nowhere:Provider'")
    output = host.tinyray("start", "--head", "--port", 0, "--autoscale", "scale.toml", status=1)
    assert "provider.class, nowhere:Provider, cannot be used" in output
    assert not host.pids()


def node_id():
    return tinyray.get_runtime_context().get_node_id()


def alive():
    return {node["NodeID"] for node in tinyray.nodes() if node["Alive"]}


def test_nodes_come_for_demand_and_go_when_nothing_would_be_lost(host):
    (host.folder / "scale.toml").write_text(
        "idle_timeout = 0.2\n[node_types.extra]\nnum_cpus = 1\nmax_nodes = 3\nresources = {extra = 1}\n"
    )
    head = host.start_head("--autoscale", "scale.toml")
    tinyray.init(address=head.address)
    extra = {"resources": {"extra": 1}}
    actors = [Puppet.options(**extra).remote() for _ in range(3)]
    with_actor, with_owner, idle = fetch([actor.run.remote(node_id) for actor in actors])
    resident = Puppet.options(num_cpus=0, **pinned_to(with_actor, soft=True)).remote()
    (owned,) = fetch(
        run.options(num_cpus=0, **pinned_to(with_owner)).remote(lambda: [tinyray.put("owned there")])
    )
    fixture = Puppet.options(num_cpus=0, **pinned_to(idle)).remote()
    large = fixture.run.remote(bytes, LARGE)
    tinyray.wait([large, resident.pid.remote()], num_returns=2, fetch_local=False)
    del actors

    wait_until(lambda: idle not in alive())
    assert fetch([large, owned, resident.run.remote(node_id)]) == [bytes(LARGE), "owned there", with_actor]
    assert alive() == {head.id, with_actor, with_owner}
    del resident, owned
    wait_until(lambda: alive() == {head.id} and host.pids() == {head.pid})
    assert head.log.read_text().count("the autoscaler starts") == 3


def test_label_selectors_choose_the_type_and_pinned_work_starts_nothing(host):
    (host.folder / "scale.toml").write_text(
        SMALL + "".join(f"[node_types.{z}]\nnum_cpus = 1\nmax_nodes = 3\nlabels.zone = '{z}'\n" for z in "ab")
    )
    head = host.start_head("--autoscale", "scale.toml")
    tinyray.init(address=head.address)
    holder = Puppet.options(num_cpus=1).remote()
    fetch(holder.pid.remote())
    _stuck = run.options(**pinned_to(head.id)).remote(int)

    def zone(**options):
        chosen = fetch(run.options(**options).remote(node_id))
        return next(node["Labels"]["zone"] for node in tinyray.nodes() if node["NodeID"] == chosen)

    assert zone(label_selector={"zone": "b"}) == "b"
    fallback = [{"label_selector": {"zone": "a"}}]
    assert zone(num_cpus=0, label_selector={"zone": "c"}, fallback_strategy=fallback) == "a"
    assert re.findall(r"starts \w+, of type (\w+)", head.log.read_text()) == ["b", "a"]


def test_a_new_head_keeps_the_nodes_and_replaces_a_dead_one(host):
    (host.folder / "scale.toml").write_text(
        "idle_timeout = 0\n[node_types.kept]\nnum_cpus = 1\nresources = {kept = 1}\n"
        "min_nodes = 1\nmax_nodes = 2\n"
    )
    options = ("--autoscale", "scale.toml", "--storage", f"sqlite:///{host.folder}/gcs", "--node-timeout", 3)
    head = host.start_head(*options)
    wait_until(
        lambda: (
            "is in the cluster"
            in "".join(log.read_text() for log in set(host.home.glob("logs/*")) - {head.log})
        )
    )
    (node_pid,) = host.pids() - {head.pid}
    os.kill(head.pid, signal.SIGKILL)
    elsewhere = {"TINYRAY_HOME": str(host.folder / "empty")}
    port = head.address.rpartition(":")[2]
    try:
        host.tinyray("start", "--head", "--port", port, "--num-cpus", 0, *options, env=elsewhere)
        tinyray.init(address=head.address)
        on_kept = {"resources": {"kept": 1}}
        first = fetch(run.options(**on_kept).remote(node_id))
        os.kill(node_pid, signal.SIGKILL)
        wait_until(lambda: first not in alive())
        assert fetch(run.options(**on_kept).remote(node_id)) != first
        log = min(
            (host.folder / "empty").glob("logs/*"), key=lambda path: "autoscaler" not in path.read_text()
        )
        assert re.findall(r"the autoscaler (\w+)", log.read_text()) == ["starts"]
    finally:
        tinyray.shutdown()
        host.tinyray("stop", env=elsewhere)
