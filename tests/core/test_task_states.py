import pickle

import pytest

from tests.core.harness import BOOM, NODE, outcome
from tinyray._boundary import commit
from tinyray._core_worker.task import QUEUED, SENT, SETTLED, SETTLED_EARLY, TRANSITIONS, WAITING, TaskState
from tinyray._model.death import Death
from tinyray._model.payloads import Stored
from tinyray._wire import calls
from tinyray._wire import messages as m
from tinyray.exceptions import RaySystemError, TaskCancelledError, WorkerCrashedError


def test_every_state_can_be_reached_and_leads_to_the_one_end():
    def reachable(state):
        found = [state]
        for known in found:
            found += [other for other in TRANSITIONS[known] if other not in found]
        return set(found)

    assert reachable(WAITING) == set(TaskState)
    assert all(SETTLED in reachable(state) for state in TaskState)
    assert reachable(SETTLED) == {SETTLED}


async def test_a_move_that_is_not_in_the_table_is_refused(core):
    task, _ = core.start()
    with pytest.raises(AssertionError, match="from QUEUED to WAITING"):
        task.move_to(WAITING)
    assert task.state is QUEUED


async def test_a_task_waits_for_its_argument_then_for_a_worker_then_for_its_reply(harness, core):
    first, argument = core.start()
    second, ref = core.start(argument)
    assert (first.state, second.state) == (QUEUED, WAITING)
    worker = await harness.grant_lease()
    assert (first.state, second.state) == (SENT, WAITING)
    worker.reply(first, "value")
    assert (first.state, second.state) == (SETTLED, SENT)
    assert worker.calls[0][6] == [(0, pickle.dumps("value"))]
    worker.reply(second)
    assert (second.state, outcome(ref), core.tasks.pending) == (SETTLED, "done", {})


async def test_a_failure_runs_down_a_chain_that_is_longer_than_the_stack(harness, core):
    first, ref = core.start()
    for _ in range(3000):
        _, ref = core.start(ref)
    worker = await harness.grant_lease()
    worker.reply(first, BOOM)
    assert (outcome(ref), worker.calls, core.tasks.pending) == (ValueError, [], {})


async def test_an_error_is_retried_as_often_as_allowed_and_a_skip_costs_no_attempt(harness, core):
    task, ref = core.start(retries=1)
    (await harness.grant_lease()).reply(task, (), calls.SKIPPED)
    assert (task.state, task.attempt) == (QUEUED, 0)
    worker = await harness.grant_lease()
    worker.reply(task, BOOM, calls.RETRYABLE)
    assert (task.state, task.attempt, outcome(ref)) == (SENT, 1, None)
    worker.reply(task, BOOM, calls.RETRYABLE)
    assert (task.state, outcome(ref)) == (SETTLED, ValueError)


@pytest.mark.parametrize(
    ("started", "retries", "state", "attempt"), [(0, 0, QUEUED, 0), (1, 1, QUEUED, 1), (1, 0, SETTLED, 0)]
)
async def test_a_broken_link_decides_nothing_until_the_raylet_has(
    harness, core, started, retries, state, attempt
):
    task, ref = core.start(retries=retries)
    (await harness.grant_lease()).hung_up.set()
    await harness.settle(1)
    assert task.state is SENT
    await harness.answer(m.AbortWorkerLease, m.LeaseOutcome(started, Death("crashed")))
    assert (task.state, task.attempt) == (state, attempt)
    assert outcome(ref) is (WorkerCrashedError if state is SETTLED else None)


async def test_a_cancelled_task_is_never_sent_or_retried(harness, core):
    running, failed = core.start(retries=5)
    queued, cancelled = core.start()
    worker = await harness.grant_lease()
    with commit:
        core.canceller.mark([running, queued], force=False)
    assert (outcome(failed), outcome(cancelled)) == (None, TaskCancelledError)
    worker.reply(running, BOOM, calls.RETRYABLE)
    assert (outcome(failed), worker.calls) == (ValueError, [])


async def test_a_task_that_is_settled_early_keeps_its_pins_and_frees_its_late_result(harness, core):
    task, ref = core.start(core.values.put("argument"))
    worker = await harness.grant_lease()
    core.loop.spawn(core.canceller.cancel, ref, False, True)
    await harness.answer(m.CancelTask, False)
    assert (task.state, outcome(ref), len(task.dependencies)) == (SETTLED_EARLY, TaskCancelledError, 1)
    worker.reply(task, (Stored(b"late", NODE.ref, core.me.peer, (1,), ()),), calls.STORED)
    assert (task.state, outcome(ref), task.dependencies) == (SETTLED, TaskCancelledError, ())
    assert (await harness.answer(m.FreeObjects)).keys == (b"late",)


async def test_a_retried_generator_gives_each_item_once(harness, core):
    def send_items(count):
        for index in range(count):
            worker.tell(worker.calls[0][1], calls.ITEM, (pickle.dumps(f"{task.attempt}.{index}"),), index)

    task, _ = core.start(retries=1, yields="streaming")
    stream, worker = task.stream, await harness.grant_lease()
    send_items(2)
    worker.reply(task, BOOM, calls.RETRYABLE)
    send_items(3)
    worker.reply(task)
    assert list(map(outcome, stream.refs))[:-1] == ["0.0", "0.1", "1.2"]


async def test_shutting_down_settles_a_task_in_any_state(harness, core):
    sent, first = core.start()
    await harness.grant_lease()
    (queued, second), (waiting, third) = core.start(), core.start(first)
    assert (sent.state, queued.state, waiting.state) == (SENT, QUEUED, WAITING)
    core.abandon(RaySystemError("over"))
    assert list(map(outcome, (first, second, third))) == [RaySystemError] * 3
