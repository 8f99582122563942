"""Three processes pass refs around while hypothesis orders, delays and repeats their messages."""

import pytest
import trio
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.core.harness import NODE, Harness, outcome
from tinyray._boundary import commit
from tinyray._core_worker.borrowing import Borrowing
from tinyray._core_worker.reference_counter import ReferenceCounter
from tinyray._model.payloads import INLINE_LIMIT, Stored
from tinyray._wire import messages as m
from tinyray.exceptions import ObjectLostError

LARGE = bytes(INLINE_LIMIT + 1)
ACTIONS = [
    "put",
    "put_nested",
    "repeat",
    "wait",
    *2 * ["pass_as_argument", "return_as_result", "drop", "deliver"],
]
STEPS = st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 5), st.integers(0, 5)), min_size=15)
QUICKLY = settings(deadline=None, database=None, derandomize=True, suppress_health_check=list(HealthCheck))


class Model:
    """`held` has what each process's user holds. Each action picks its subjects by two numbers."""

    def __init__(self, harness):
        self.harness = harness
        self.cores = [*harness.cores, harness.add_core(), harness.add_core()]
        self.held = []
        self.contents = {}  # the ids inside each object that was made
        self.freed = []
        self.delivered = []

    async def put(self, who, _, inside=()):
        ref = self.cores[who % 3].values.put([LARGE, *inside])
        self.held.append(ref)
        self.contents[ref._id] = [inner._id for inner in inside]

    async def put_nested(self, which, _):
        if ref := pick(self.held, which):
            await self.put(self.cores.index(ref._worker), _, [ref])

    def _receive(self, ref, to):
        receiver, name = self.cores[to % 3], (ref._id, ref._owner)
        with commit:
            self.held.append(receiver.references.adopt(name))
        return receiver.references.borrowing, [name]

    async def pass_as_argument(self, which, to):
        async def call(pins, borrowing, names):
            await borrowing.record(names)  # before the reply, at which the caller unpins
            pins.clear()

        if ref := pick(self.held, which):
            self.harness.loop.spawn(call, [ref], *self._receive(ref, to))

    async def return_as_result(self, which, to):
        if ref := pick(self.held, which):
            with commit:
                number = ref._worker.references.pin_reply(self.cores[to % 3].me.peer, 1, [ref])
            borrowing, names = self._receive(ref, to)
            self.harness.loop.spawn(borrowing.acknowledge, ref._worker.me.peer, number, names)

    async def drop(self, which, _):
        if self.held:
            del self.held[which % len(self.held)]

    async def deliver(self, which, _):
        if request := pick(await self.harness.asked(m.UpdateHolds), which):
            self.delivered.append(request)
            await self.repeat(-1, _)
            request.answer()

    async def repeat(self, which, _):
        if request := pick(self.delivered, which):
            (core,) = [core for core in self.cores if core.me.peer.address == request.address]
            core.handlers()[m.UpdateHolds](request.message)

    async def wait(self, *_):
        await self.harness.settle(0.025)

    async def check(self):
        for request in await self.harness.asked(m.FreeObjects):
            self.freed += request.message.keys
            request.answer()
        in_use = [ref._id for ref in self.held]
        for object_id in in_use:
            in_use += self.contents[object_id]
        assert not set(in_use) & set(self.freed), "an object in use was freed"

    async def drain(self):
        quiet_rounds = 0
        while quiet_rounds < 3:
            before = len(self.delivered), len(self.freed)
            await self.wait()
            await self.deliver(0, 0)
            await self.check()
            quiet_rounds = quiet_rounds + 1 if before == (len(self.delivered), len(self.freed)) else 0


def pick(items, number):
    return items[number % len(items)] if items else None


def play(steps):
    async def main():
        async with harness.open():
            model = Model(harness)
            for action, one, other in [("put", 0, 0), *steps]:
                await getattr(model, action)(one, other)
                await model.check()
            while model.held:
                await model.drain()
                await model.drop(0, 0)
            await model.drain()
            assert sorted(model.freed) == sorted(model.contents), "not every object was freed once"
            for core in model.cores:
                counter = core.references
                assert not (counter.live or counter.borrowers or counter.borrowing._owners), "a table leaked"

    trio.run(main, clock=(harness := Harness()))


@settings(QUICKLY, max_examples=60)
@given(STEPS)
def test_an_object_lives_while_anybody_holds_it_and_is_then_freed_once(steps):
    play(steps)


def reply_before_the_owner_knows(monkeypatch):
    async def record(self, names): ...

    monkeypatch.setattr(Borrowing, "record", record)


def no_pin_on_a_result(monkeypatch):
    monkeypatch.setattr(ReferenceCounter, "pin_reply", lambda *_: 0)


@pytest.mark.parametrize("plant", [reply_before_the_owner_knows, no_pin_on_a_result])
def test_the_model_finds(plant, monkeypatch):
    @settings(QUICKLY, max_examples=1000, phases=[Phase.generate], report_multiple_bugs=False)
    @given(STEPS)
    def search(steps):
        play(steps)

    plant(monkeypatch)
    with pytest.raises(AssertionError, match="freed"):
        search()


async def lend(harness, ref):
    """To a new process, which the owner then knows of."""
    borrower = harness.add_core()
    with commit:
        borrowed = borrower.references.adopt((ref._id, ref._owner))
    await harness.settle(0.025)
    ref._worker.handlers()[m.UpdateHolds](await harness.answer(m.UpdateHolds))
    return borrowed


async def test_a_ref_that_never_leaves_its_process_is_in_no_table(core):
    ref = core.values.put("small")
    assert (outcome(ref), core.references.live) == ("small", {})


async def test_a_borrowers_death_ends_its_hold(harness, core):
    borrowed = await lend(harness, core.values.put(LARGE))
    await harness.settle(1)
    assert not await harness.asked(m.FreeObjects)
    assert (await harness.answer(m.AwaitWorkerExit)).worker_id == borrowed._worker.me.peer.id
    assert (await harness.answer(m.FreeObjects)).keys == (borrowed._id,)


async def test_a_ref_that_comes_and_goes_quickly_costs_no_message(harness, core):
    ref, borrower = core.values.put(LARGE), harness.add_core()
    with commit:
        borrower.references.adopt((ref._id, ref._owner))
    await harness.settle(1)
    assert not harness.requests


async def test_a_reply_that_can_no_longer_be_acknowledged_pins_nothing(harness, core):
    caller, ref = harness.add_core().me.peer, core.values.put(LARGE)
    with commit:
        assert core.references.pin_reply(caller, 1, [ref])
        core.references.on_link_closed(m.UnpinReplies(caller.id, 1))
        assert not core.references.pin_reply(caller, 1, [ref])
    object_id = ref._id
    del ref
    assert (await harness.answer(m.FreeObjects)).keys == (object_id,)


async def test_a_result_whose_ref_was_dropped_is_freed_as_it_arrives(harness, core):
    task = core.start()[0]
    (await harness.grant_lease()).reply(task, (Stored(b"key", NODE.ref, core.me.peer, (1,), ()),))
    assert (await harness.answer(m.FreeObjects)).keys == (b"key",)


async def test_the_name_of_a_freed_object_gives_an_error_and_not_a_wait(core):
    with commit:
        assert outcome(core.references.adopt((b"gone", core.me.peer))) is ObjectLostError


async def test_an_update_that_is_repeated_late_does_not_undo_a_later_one(harness, core):
    holder, ref = harness.add_core().me.peer, core.values.put(LARGE)
    updates = [m.UpdateHolds(holder, 1, (ref._id,), (), ()), m.UpdateHolds(holder, 2, (), (ref._id,), ())]
    for update in (*updates, updates[0]):
        core.handlers()[m.UpdateHolds](update)
    assert not core.references.borrowers
