"""Histories that once broke a rule, told step by step so that they outlast changes to the generator."""

import pytest
import trio

from tinyray._model.payloads import INLINE_LIMIT
from tinyray._model.resources import Demand, GroupSlot
from tinyray._simulator import faults, rules
from tinyray._simulator.simulation import play
from tinyray._simulator.user import ONE_CPU
from tinyray._simulator.worker import ProgramError
from tinyray._wire import calls, rpc
from tinyray._wire import messages as m
from tinyray.exceptions import RaySystemError

LARGE = bytes(INLINE_LIMIT + 1)
STORIES = []


def story(function):
    STORIES.append(function)
    return function


async def run_job(world, program, cpus=2):
    """Return when the program has. The job goes on, and so keeps whatever it has leaked."""
    await world.start_head()
    (node,) = await world.add_nodes({"CPU": cpus})
    driver = world.start_job(node, program)
    with trio.fail_after(20):
        while driver.is_busy:
            await trio.sleep(0.05)
    assert world.network.on_send is None, "the fault never struck"


def at_next_reply(world, fault):
    def ambush(socket, frame):
        if socket.carries_calls and socket not in world.network.dialled:
            world.network.on_send = None
            fault(world, socket)

    world.network.on_send = ambush


async def nothing(user): ...


async def large_value(user):
    return LARGE


async def ref_to_large_value(user):
    return [await user.put(LARGE)]


async def outcome(user, ref):
    await user.core.results.any_ready([ref])
    return ref._payload


def actor_reply_is_lost(method, fault):
    async def program(user):
        user.handles.append(actor := await user.create(nothing))
        at_next_reply(user.world, fault)
        await outcome(user, await user.call(actor, method))

    return program


@story
async def an_actor_dies_between_storing_its_result_and_replying(world):
    await run_job(world, actor_reply_is_lost(large_value, faults.crash_worker))


@story
async def a_connection_breaks_under_an_actors_stored_result(world):
    await run_job(world, actor_reply_is_lost(large_value, faults.break_connection))


@story
async def a_connection_breaks_under_a_reply_that_lends_a_ref(world):
    async def program(user):
        at_next_reply(world, faults.break_connection)
        await outcome(user, await user.submit(ref_to_large_value))

    await run_job(world, program)


async def late_ref_to_large_value(user):
    await trio.sleep(0.5)
    return [await user.put(LARGE)]


@story
async def a_call_lends_a_ref_after_its_connection_broke(world):
    async def program(user):
        user.handles.append(actor := await user.create(nothing, detached=True))
        ref = await user.call(actor, late_ref_to_large_value)
        await trio.sleep(0.2)
        faults.break_connection(world, next(s for s in world.network.dialled if s.carries_calls))
        await outcome(user, ref)

    await run_job(world, program)


@story
async def a_worker_dies_while_starting_and_another_request_takes_its_resource(world):
    """The first request has to wait after all, and so must look for another node."""

    async def program(user):
        await world.add_nodes({"CPU": 0})
        world.network.tamper = lambda frame: () if frame[2] == "RegisterWorker" else (0,)
        for _ in range(2):
            user.handles.append(await user.create(nothing, demand=ONE_CPU))
        await trio.sleep(0.2)
        (worker,) = world.workers
        worker.crash()
        world.network.tamper = None
        await trio.sleep(0.2)

    await run_job(world, program, cpus=1)


def delay_first(world, kind, name, seconds):
    """Repeats of that message are delayed with it."""
    numbers = []

    def tamper(frame):
        if (frame[0], frame[2]) == (kind, name):
            numbers.append(frame[1])
            return (seconds if frame[1] == numbers[0] else 0,)
        return (0,)

    world.network.tamper = tamper


@story
async def a_grant_arrives_after_a_later_one_of_the_same_worker(world):
    """Seed 2637. The caller took the later lease for the one that had been taken back, and kept it."""

    async def program(user):
        delay_first(world, rpc.REPLY, "RequestWorkerLease", 0.65)
        overtaken = await user.submit(nothing, demand=ONE_CPU.replace(spread=True))
        await trio.sleep(0.05)
        await outcome(user, await user.submit(nothing))
        await world.add_nodes({"CPU": 1})  # so that nobody wants the later lease's CPU
        while overtaken._payload is None:
            await outcome(user, await user.submit(nothing))  # which keeps the later lease open
            await user.get(overtaken, timeout=0.15)
        world.network.tamper = None

    await run_job(world, program, cpus=1)


@story
async def a_group_is_removed_between_an_actors_lease_and_its_start(world):
    """Seed 13695, and three more. The worker went back to the pool, and the GCS waited for it to die."""

    async def program(user):
        group = await user.create_group("PACK", ONE_CPU.shape)
        delay_first(world, rpc.REQUEST, "StartActor", 0.5)
        actor = await user.create(nothing, demand=Demand(group=GroupSlot(group, 0, False)))
        await trio.sleep(0.3)
        await user.core.ask(m.RemoveGroup(group))
        await outcome(user, await user.call(actor, nothing))
        world.network.tamper = None

    await run_job(world, program)


async def hold_large_values(user, lent):
    user.refs += [await user.put(LARGE), *lent]
    await user.get(lent[0])
    while True:
        user.checkers.check_held(user)
        await trio.sleep(0.001)


@story
async def a_job_ends_under_a_task_that_uses_an_object(world):
    """Seed 14862. The raylet freed the object before the worker was gone."""

    async def program(user):
        await user.submit(hold_large_values, [await user.put(LARGE)])
        await trio.sleep(0.2)
        (worker,) = world.workers
        kill_after = worker.kill_after
        worker.kill_after = lambda seconds: kill_after(seconds + 0.01)  # SIGKILL takes a moment
        await user.core.ask(m.FinishJob(user.core.me.job.id))

    await run_job(world, program)


@story
async def a_driver_puts_before_it_hears_that_its_job_was_ended(world):
    """Seed 17429. It was given a block that was already free, and so could be another object's."""

    async def program(user):
        delay_first(world, rpc.REPLY, "AwaitJobEnd", 1)
        await user.core.ask(m.FinishJob(user.core.me.job.id))
        with pytest.raises(RaySystemError, match="job has ended"):
            await user.put(LARGE)
        world.network.tamper = None

    await run_job(world, program)


@story
async def actors_come_and_go_on_workers_that_were_started_ahead(world):
    async def program(user):
        for _ in range(8):
            actor = await user.create(nothing)
            await outcome(user, await user.call(actor, nothing))
            await user.kill(actor, wait=True)
        assert len(world.workers) == 8 + 2

    await run_job(world, program)


async def keep(user, refs):
    user.refs += refs


async def wrap_what_is_kept(user):
    while not user.refs:
        await trio.sleep(0.01)
    kept, user.refs = user.refs, []
    return [await user.put([kept, LARGE]), LARGE]


async def build_a_circle_of_refs(user):
    """The driver owns a result that holds the actor's object, and that holds the result."""
    actor = await user.create(nothing, max_concurrency=2)
    user.handles.append(actor)
    result = await user.call(actor, wrap_what_is_kept)
    await outcome(user, await user.call(actor, keep, [result, actor]))
    await outcome(user, result)
    del result
    await trio.sleep(1)
    assert len(user.world.nodes[0].raylet.objects.store.blocks) == 2


@story
async def two_owners_hold_each_others_refs_in_a_circle(world):
    """Seed 21111. Counting cannot free such a circle. It is no leak, so long as it goes with the job."""
    await run_job(world, build_a_circle_of_refs)


async def find_by_name(user):
    await trio.sleep(0.2)
    return [await user.get_if_exists("circled", keep, [])]


@story
async def an_actor_may_restart_with_an_argument_that_holds_its_own_handle(world):
    """This circle has only one owner."""

    async def program(user):
        result = await user.submit(find_by_name)
        actor = await user.create(keep, [result], name="circled", max_restarts=1)
        assert (await user.get(result))[0].ref is actor.ref

    await run_job(world, program)


def test_a_circle_of_refs_hides_no_leak():
    async def program(user):
        await build_a_circle_of_refs(user)
        user.core.references.pinned_for_good[await user.put(LARGE)] = None

    assert play(lambda world: run_job(world, program), 0).violation.rule == rules.LEAKS


async def large_items(user, count):
    for index in range(count):
        yield index, LARGE


def lose_items(world, first, count):
    """The connection breaks when these items have been sent, and none of them has arrived."""

    def ambush(socket, frame):
        if socket.carries_calls and socket not in world.network.dialled and frame[1] == calls.ITEM:
            if frame[3] == first:
                socket.far.flow = lambda: None
            if frame[3] == first + count - 1:
                world.network.on_send = None
                faults.break_connection(world, socket)

    world.network.on_send = ambush


async def fault_has_struck(world):
    while world.network.on_send:
        await trio.sleep(0.001)


@story
async def a_connection_breaks_under_the_item_that_a_paused_actor_waits_on(world):
    """The lost attempt waited for a reader that never got its item, and the retry waited behind it."""

    async def program(user):
        user.handles.append(actor := await user.create(nothing))
        lose_items(world, 0, 1)
        await user.generate(actor, large_items, 3, 3, retries=1, backpressure=1)
        await fault_has_struck(user.world)

    await run_job(world, program)


@story
async def a_connection_breaks_under_several_stored_items(world):
    """Only the first of them was freed."""

    async def program(user):
        lose_items(world, 1, 3)
        await outcome(user, (await user.generate(ONE_CPU, large_items, 6, 6)).done)

    await run_job(world, program)


@story
async def a_retry_is_lost_while_it_yields_what_its_reader_already_has(world):
    """What was freed was the item after the last that any attempt had delivered."""

    async def program(user):
        lose_items(world, 3, 1)
        generator = await user.generate(ONE_CPU, large_items, 6, 6, retries=1)
        await fault_has_struck(world)
        lose_items(world, 1, 1)
        await outcome(user, generator.done)

    await run_job(world, program)


@story
async def a_worker_dies_just_after_a_cancel_has_cut_its_writing_short(world):
    """It had replied, and only it knew of the block."""

    async def program(user):
        lost = {(rpc.REPLY, "CreateObject"), (rpc.REQUEST, "FreeObjects")}
        world.network.tamper = lambda frame: () if (frame[0], frame[2]) in lost else (0,)
        generator = await user.generate(ONE_CPU, large_items, 1, 1)
        while not world.nodes[0].raylet.objects.store.blocks:
            await trio.sleep(0.001)
        user.cancel(generator.done)
        await outcome(user, generator.done)
        (worker,) = world.workers
        worker.crash()
        world.network.tamper = None

    await run_job(world, program)


async def end_after(user, seconds, fails):
    await trio.sleep(seconds)
    if fails:
        raise ProgramError


@story
async def a_failure_is_fetched_just_after_it_has_woken_its_nursery(world):
    """The nursery found no failure after all, and ended without waiting for its other task."""

    async def fetch(user, ref):
        with pytest.raises(ProgramError):
            await user.get(ref)

    async def program(user):
        for _ in range(5):
            async with user.nursery(timeout=5):
                await user.submit(end_after, 0.3, False)
                user.core.loop.spawn(fetch, user, await user.submit(end_after, 0.1, True))

    await run_job(world, program)


@pytest.mark.parametrize("tale", STORIES, ids=lambda tale: tale.__name__)
def test_the_cluster_settles_after(tale):
    for seed in range(3):
        history = play(tale, seed, traced=True)
        assert history.violation is None, "\n".join(line for line in history.lines if "Heartbeat" not in line)
