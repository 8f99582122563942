"""Histories that once broke a rule, told step by step so that they outlast changes to the generator."""

import pytest
import trio

from tinyray._model.payloads import INLINE_LIMIT
from tinyray._simulator import faults
from tinyray._simulator.simulation import play
from tinyray._simulator.user import ONE_CPU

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
    await user.client.results.any_ready([ref])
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


@pytest.mark.parametrize("tale", STORIES, ids=lambda tale: tale.__name__)
def test_the_cluster_settles_after(tale):
    for seed in range(3):
        history = play(tale, seed, traced=True)
        assert history.violation is None, "\n".join(line for line in history.lines if "Heartbeat" not in line)
