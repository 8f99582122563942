"""The lease, the fence and outages, on a virtual clock."""

import pytest
import trio

from tinyray._gcs.storage.interface import StorageError, StorageUnreachable
from tinyray._gcs.storage.memory import MemoryStorage
from tinyray._gcs.takeover import LEASE_SECONDS, HeadIsAlive, take_over


class Line:
    """One head's connection to a storage."""

    def __init__(self, storage):
        self.storage = storage
        self.fault = None

    async def stamp(self):
        return await self.storage.stamp()

    async def load(self):
        return await self.storage.load()

    async def write(self, stamp, changes):
        if self.fault == "hangs":
            await trio.sleep_forever()
        before = None if self.fault == "refuses" else await self.storage.write(stamp, changes)
        if self.fault:
            raise StorageUnreachable(self.fault)
        return before


@pytest.fixture
def line():
    return Line(MemoryStorage())


@pytest.fixture
async def journal(nursery, line):
    journal = await take_over(line)
    nursery.start_soon(journal.keep_writing)
    return journal


async def inherited(line, name):
    line.fault = "refuses"
    return (await take_over(line.storage)).table(name).stored()


async def test_the_next_head_gets_the_rows_in_order_and_within_their_limit(autojump_clock, line, journal):
    table = journal.table("t", limit=3)
    for key in "zyxw":
        table.put(key, (key, 1))
    table.put("y", ("y", 2))
    table.delete("x")
    journal.table("t2").put("a", 1)
    await journal.saved()
    assert list((await inherited(line, "t")).items()) == [("y", ("y", 2)), ("w", ("w", 1))]


async def test_a_live_head_keeps_its_namespace_even_when_idle(autojump_clock, line, journal):
    await trio.sleep(60)
    with trio.fail_after(1), pytest.raises(HeadIsAlive):
        await take_over(line.storage)
    await trio.sleep(60)
    assert not journal.superseded.is_set()


async def test_of_two_new_heads_one_wins(autojump_clock, line):
    await take_over(line)
    outcomes = []

    async def contend():
        try:
            outcomes.append((await take_over(line)).epoch)
        except HeadIsAlive:
            outcomes.append("refused")

    with trio.fail_after(LEASE_SECONDS + 0.1):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(contend)
            nursery.start_soon(contend)
    assert outcomes == [2, "refused"]


async def test_a_replaced_head_writes_and_confirms_nothing(autojump_clock, line, journal):
    table = journal.table("t")
    table.put("early", 1)
    await table.saved("early")
    assert await inherited(line, "t") == {"early": 1}
    records = await line.load()

    table.put("late", 2)
    table.delete("early")
    line.fault = None
    with pytest.raises(trio.TooSlowError), trio.fail_after(60):
        await table.saved("late")
    assert journal.superseded.is_set()
    assert await line.load() == records


@pytest.mark.parametrize("fault", ["refuses", "hangs", "loses the reply"])
async def test_in_an_outage_only_changed_rows_wait_and_none_is_lost(autojump_clock, line, journal, fault):
    table = journal.table("t")
    table.put("old", 1)
    await table.saved("old")
    line.fault = fault
    table.put("new", 2)
    with pytest.raises(trio.TooSlowError), trio.fail_after(100):
        await table.saved("new")
    with trio.fail_after(0.001):
        await table.saved("old")
        assert await journal.outage()

    table.put("new", 3)
    line.fault = None
    with trio.fail_after(10):
        await table.saved("new")
    assert await inherited(line, "t") == {"old": 1, "new": 3}


async def test_storage_that_went_back_in_time_is_mended(autojump_clock, line, journal):
    table = journal.table("t")
    table.put("deleted", 1)
    await journal.saved()
    backup = MemoryStorage()
    await backup.write(await line.stamp(), await line.load())
    table.delete("deleted")
    table.put("kept", 2)
    await journal.saved()

    line.storage = backup
    table.put("later", 3)
    await journal.saved()
    assert await inherited(line, "t") == {"kept": 2, "later": 3}


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[:-1] + b"?", lambda _: b"?"])
async def test_a_damaged_record_is_named_and_nothing_is_written(autojump_clock, line, journal, damage):
    journal.table("t").put("key", "value")
    await journal.saved()
    line.fault = "refuses"
    line.storage._records["t/key"] = damage(line.storage._records["t/key"])
    before = await line.stamp(), await line.load()
    with pytest.raises(StorageError, match="'t/key' is damaged"):
        await take_over(line.storage)
    assert (await line.stamp(), await line.load()) == before
