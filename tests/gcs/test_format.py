"""`format_1.json` holds rows of every table, in base64. It stands for users' data: never regenerate it."""

import base64
import json
import pkgutil
from pathlib import Path
from random import Random

import msgpack
import pytest
import trio

from tinyray._gcs.gcs import Gcs
from tinyray._gcs.kv import KeyValues
from tinyray._gcs.storage import format
from tinyray._gcs.storage.interface import Stamp, StorageError
from tinyray._gcs.storage.memory import MemoryStorage
from tinyray._gcs.takeover import take_over
from tinyray._model.settings import Settings
from tinyray._wire import messages as m
from tinyray._wire.codec import encode
from tinyray._wire.loop import open_loop

SAMPLE = json.loads(Path(__file__).with_name("format_1.json").read_text())
SAMPLE = {key: base64.b64decode(text) for key, text in SAMPLE.items()}


class SilentNetwork:
    """A transport, its listener and all its channels. Nobody answers."""

    address = "head"
    backlog = 0

    def __init__(self):
        self.sent = []

    def listen(self):
        return self

    async def dial(self, _):
        return self

    def send(self, frame):
        self.sent.append(frame[3])

    async def receive(self, *_):
        await trio.sleep_forever()

    serve = receive

    def close(self):
        pass

    def requests(self, kind):
        return [request for request in self.sent if isinstance(request, kind)]


async def holding(records):
    storage = MemoryStorage()
    await storage.write(Stamp(7, 100), records)
    return storage


def is_within(old, new):
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


@pytest.mark.parametrize("key", SAMPLE)
def test_every_stored_field_is_read(key):
    stored, read = SAMPLE[key][6:], encode(format.unpack(key, SAMPLE[key]))
    assert is_within(*(msgpack.unpackb(data, strict_map_key=False) for data in (stored, read)))


async def test_a_head_takes_up_the_sample_where_it_was_left(autojump_clock):
    network = SilentNetwork()
    async with open_loop() as loop:
        gcs = Gcs(loop, network, Random(0), Settings(), await take_over(await holding(SAMPLE)))
        await trio.sleep(1)
        handlers = {**gcs.actors.handlers(), **gcs.groups.handlers(), **KeyValues(gcs.journal).handlers()}

        def ask(request):
            return handlers[type(request)](request)

        assert (gcs.nodes.head.cluster_id, gcs.nodes.head.epoch) == ("the-cluster", 8)
        assert gcs.settings.node_timeout == 20
        alive = {node_id: node.alive for node_id, node in gcs.nodes.all.items()}
        assert alive == {"head-node": False, "worker-node": True, "dead-node": False}
        assert list(gcs.jobs.running) == ["job", "stopping-job", "alive"]
        assert list(gcs.jobs.ended) == ["ended-job", "unborn-job"]
        assert list(gcs.actors.living) == ["alive", "exiting", "constructing", "pending", "unready"]
        assert gcs.actors.living["alive"].row == format.unpack("actors/alive", SAMPLE["actors/alive"]).value
        assert (await ask(m.AwaitActorChange("dead", 0))).death.signal == 9
        assert (await ask(m.FindActor("shared", "alive"))).detached
        assert await ask(m.FindActor("shared", "exiting")) is None
        assert await ask(m.KvPut("put-order", b"space", b"key", b"a repeat", True)) == 0
        assert await ask(m.KvGet(b"space", b"key")) == b"value"
        assert (await ask(m.GetGroup("removed-group"))).state == "REMOVED"
        assert gcs.packages.chunks == {"job": {"0/package": b"zipped"}}

        unborn = gcs.actors.living["pending"].spec.replace(id="unborn", name=None)
        await ask(m.RegisterActor(unborn, None))
        assert (await ask(m.AwaitActorChange("unborn", 2))).death.cause == "killed"

        assert network.requests(m.KillLocalActor) == [
            m.KillLocalActor("exiting-worker", "exiting", 0, "killed", 2.5)
        ]
        assert network.requests(m.StopJob) == [m.StopJob("stopping-job")]
        assert [start.worker_id for start in network.requests(m.StartActor)] == ["constructing-worker"]
        assert [lease.actor for lease in network.requests(m.RequestWorkerLease)] == [("pending", 0)]
        assert [order.group_id for order in network.requests(m.HoldBundles)] == ["group"]
        [reconcile] = network.requests(m.Reconcile)
        assert reconcile.worker_ids == ("alive-worker", "exiting-worker", "constructing-worker")

        assert not gcs.reconciled.is_set()
        with trio.fail_after(gcs.settings.node_timeout):
            await gcs.reconciled.wait()
        assert not gcs.nodes.alive()


@pytest.mark.parametrize(
    ("version", "value", "complaint"),
    [
        (2, 0, "is in format 2, and this tinyray reads up to format 1"),
        (1, {0: "Settings", "novelty": 1}, "is from a newer tinyray .*novelty"),
        (1, {0: "Novelty"}, "is from a newer tinyray .*Novelty"),
    ],
)
async def test_what_a_newer_release_stored_is_refused_and_left_alone(monkeypatch, version, value, complaint):
    with monkeypatch.context() as patch:
        patch.setattr(format, "VERSION", version)
        records = SAMPLE | {"jobs/job": format.pack("jobs/job", format.Row(1, value))}
    storage = await holding(records)
    with pytest.raises(StorageError, match=f"'jobs/job' {complaint}"):
        await take_over(storage)
    assert (await storage.stamp(), await storage.load()) == ((7, 100), records)


async def test_records_without_their_cluster_are_refused_and_left_alone(autojump_clock):
    records = {key: data for key, data in SAMPLE.items() if key != "cluster/"}
    storage = await holding(records)
    with pytest.raises(StorageError, match="not that of its cluster"):
        async with open_loop() as loop:
            Gcs(loop, SilentNetwork(), Random(0), Settings(), await take_over(storage))
    assert await storage.load() == records


def test_what_the_code_of_a_stored_actor_may_refer_to_is_still_there():
    """A pickle names things by the private module that they were in. The list may only gain."""
    for name in Path(__file__).with_name("pickled_names.txt").read_text().split():
        assert callable(pkgutil.resolve_name(name)), name
