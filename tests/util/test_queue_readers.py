"""A read that is abandoned, at whatever point, loses no item."""

import asyncio
import os
import signal

import pytest

import tinyray
from tests.support import PATIENCE, Puppet, error_of, fetch, freeze, run, wait_ended, wait_until
from tinyray.util import queue as queue_module
from tinyray.util.queue import Empty, Queue

pytestmark = pytest.mark.usefixtures("session")


def inside(items, function):
    return fetch(items.actor.__ray_call__.remote(function))


def wait_for_readers(items, count):
    wait_until(lambda: inside(items, lambda actor: len(actor._readers)) == count)


def drained(items):
    return items.get_nowait_batch(items.size())


def test_async_reads_and_writes_that_time_out():
    async def main():
        items = Queue(1)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(items.get_async(), 0.01)
        await items.put_async("parcel")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(items.put_async("withdrawn"), 0.01)
        assert await items.get_async() == "parcel"
        assert items.empty()

    asyncio.run(main())


def test_async_reads_that_are_cancelled_at_every_step():
    async def main():
        items, received = Queue(), []
        items.put_nowait_batch(range(8))
        steps = 0
        while len(received) < 8:
            read = asyncio.ensure_future(items.get_async())
            for _ in range(steps):
                await asyncio.sleep(0)
            read.cancel()
            await asyncio.wait([read])
            received += [] if read.cancelled() else [read.result()]
            steps = steps * 5 // 4 + 1 if read.cancelled() else 0
            assert items.size() == 8 - len(received)
        assert received == list(range(8))

    asyncio.run(main())


@pytest.mark.parametrize("step", [0, 1])
@pytest.mark.parametrize("is_answered", [False, True])
def test_ctrl_c_during_either_call(monkeypatch, step, is_answered):
    items, steps = Queue(), iter(range(9))
    items.put_nowait_batch("abc")

    def interrupted(ref):
        if next(steps) != step:
            return fetch(ref)
        if is_answered:
            fetch(ref)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(queue_module, "get", interrupted)
        items.get_nowait_batch(2)
    assert drained(items) == list("abc")


@pytest.mark.processes
@pytest.mark.parametrize("force", [False, True])
def test_a_reader_that_is_cancelled(force):
    items = Queue()
    reader = run.remote(items.get)
    wait_for_readers(items, 1)
    tinyray.cancel(reader, force=force)
    error_of(reader)
    items.put("parcel")
    assert items.get(timeout=PATIENCE) == "parcel"


def test_a_nursery_that_times_out_around_a_read():
    items = Queue()
    with pytest.raises(TimeoutError), tinyray.nursery(timeout=0.1):
        items.get()
    wait_for_readers(items, 0)
    items.put("parcel")
    assert drained(items) == ["parcel"]


@pytest.mark.processes
def test_a_frozen_or_dead_reader_does_not_hold_up_the_one_behind_it():
    items, first = Queue(), Puppet.remote()
    pid = fetch(first.pid.remote())
    lost = first.run.remote(items.get)
    wait_for_readers(items, 1)
    freeze(pid)
    second = run.remote(items.get)
    wait_for_readers(items, 2)
    items.put("parcel")
    assert fetch(second) == "parcel"
    os.kill(pid, signal.SIGKILL)
    error_of(lost)


@pytest.mark.processes
def test_a_reader_that_dies_or_stalls_as_its_item_arrives(board):
    def arrive():
        if board.count("armed") > board.count("arrived"):
            board.pause("arrived")
        return Parcel()

    class Parcel:
        def __reduce__(self):
            return arrive, ()

    items, readers = Queue(), [Puppet.remote(), Puppet.remote()]
    items.put_nowait_batch([Parcel(), Parcel()])
    reads = []
    for count, reader in enumerate(readers, 1):
        board.post("armed")
        reads.append(reader.run.remote(items.get_nowait))
        board.wait("arrived", count)
    os.kill(pid := board.wait("arrived"), signal.SIGKILL)
    wait_ended(pid)
    assert [type(items.get(timeout=PATIENCE)) for _ in readers] == [Parcel, Parcel]
    board.resume("arrived")
    error_of(reads[0])
    assert isinstance(error_of(reads[1]), Empty)  # it is too late, and gets no duplicate


def test_many_readers_and_writers_pass_each_item_once():
    items = Queue(3)

    def read():
        return list(iter(items.get, None))

    readers = [run.options(num_cpus=0).remote(read) for _ in range(3)]
    writers = [
        run.options(num_cpus=0).remote(lambda n: [*map(items.put, range(n, 200, 2))], n) for n in (0, 1)
    ]
    fetch(writers)
    for _ in readers:
        items.put(None)
    assert sorted(item for part in fetch(readers) for item in part) == list(range(200))


def test_a_handle_that_lists_only_the_first_releases_methods():
    class Released:
        def __init__(self, actor):
            for name in ("put", "get", "qsize", "put_nowait_batch", "get_nowait_batch", "__ray_call__"):
                setattr(self, name, getattr(actor, name))

    items = Queue()
    items.actor = Released(items.actor)
    items.put("a")
    fetch([items.actor.put.remote("b", None), items.actor.put_nowait_batch.remote(["c"])])
    assert items.get() == "a"
    assert fetch([items.actor.get.remote(None), items.actor.get_nowait_batch.remote(1)]) == ["b", ["c"]]
    assert isinstance(error_of(items.actor.get.remote(0.01)), Empty)
