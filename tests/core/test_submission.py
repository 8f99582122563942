import pytest

from tests.core.harness import BOOM, outcome
from tinyray._boundary import commit
from tinyray._core_worker.task import QUEUED
from tinyray._model.death import Death
from tinyray._model.specs import ActorState, ActorView
from tinyray._objects.serialization import load_error
from tinyray._wire import messages as m
from tinyray.exceptions import ActorUnavailableError, PendingCallsLimitExceeded, TaskUnschedulableError

CRASH = Death("crashed")


@pytest.fixture
async def actor(core):
    handle = core.references.owned_ref(b"actor")

    def submitter(in_order=True, **limits):
        with commit:
            return core.actors.submitter(handle, "Actor", in_order, limits and {"": 1, **limits})

    yield submitter


async def test_one_lease_serves_task_after_task_and_goes_back_when_idle(harness, core):
    task, _ = core.start()
    worker = await harness.grant_lease()
    for _ in range(5):
        worker.reply(task)
        task, _ = core.start()
        assert worker.task_ids == [task.id]
    await harness.settle(1)
    assert not await harness.asked(m.RequestWorkerLease | m.ReturnWorkerLease)
    worker.reply(task)
    await harness.settle(1)
    assert len(await harness.asked(m.ReturnWorkerLease)) == 1


async def test_a_long_queue_asks_for_few_leases_and_reports_the_rest(harness, core):
    for _ in range(1000):
        core.start()
    await harness.settle(0.5)
    asked = len(await harness.asked(m.RequestWorkerLease))
    assert 1 <= asked <= 8
    assert (await harness.answer(m.ReportBacklog)).count == 1000 - asked


async def test_a_request_that_is_no_longer_needed_is_withdrawn_and_a_late_grant_returned(harness, core):
    task, _ = core.start()
    (request,) = await harness.asked(m.RequestWorkerLease)
    with commit:
        core.canceller.mark([task], force=False)
    await harness.settle(0.5)
    assert (await harness.answer(m.CancelWorkerLease, True)).lease_id == request.message.lease_id
    assert (await harness.answer(m.ReturnWorkerLease)).lease_id == request.message.lease_id
    assert core.me.lease_requests == 0


async def test_a_refusal_fails_the_tasks_that_wait(harness, core):
    refs = [core.start()[1] for _ in range(3)]
    await harness.answer(m.RequestWorkerLease, m.LeaseDenied("no such node", "unschedulable"))
    assert list(map(outcome, refs)) == [TaskUnschedulableError] * 3


async def test_a_task_that_was_sent_ahead_is_taken_back_for_an_idle_worker(harness, core):
    (first, _), (second, ref) = core.start(), core.start()
    busy = await harness.grant_lease()
    await harness.settle(0.5)
    assert busy.task_ids == [first.id, second.id]
    idle = await harness.grant_lease()
    assert not idle.calls  # or it might run twice
    await harness.answer(m.ReturnWorkerLease, m.LeaseOutcome(1))
    idle.reply(second)
    assert (outcome(ref), second.attempt, first.is_pending) == ("done", 0, True)


@pytest.mark.parametrize("in_order", [True, False])
async def test_only_an_ordered_actor_waits_for_an_earlier_calls_argument(harness, core, actor, in_order):
    queue, argument = actor(in_order).queues[""], core.tasks.new_ref()
    (first, _), (second, _) = core.start(argument, on=queue), core.start(on=queue)
    worker = await harness.start_actor()
    assert worker.task_ids == ([] if in_order else [second.id])
    with commit:
        core.results.resolve(argument, b"value")
    assert worker.task_ids == ([first.id, second.id] if in_order else [second.id, first.id])


async def test_a_call_whose_argument_fails_holds_up_no_later_call(harness, core, actor):
    queue, argument = actor().queues[""], core.tasks.new_ref()
    (_, failed), (later, _) = core.start(argument, on=queue), core.start(on=queue)
    worker = await harness.start_actor()
    with commit:
        core.results.resolve(argument, BOOM)
    assert (outcome(failed), worker.task_ids) == (ValueError, [later.id])


async def test_calls_keep_their_order_through_a_restart(harness, core, actor):
    queue = actor().queues[""]
    old = await harness.start_actor()
    sent = [core.start(on=queue, retries=retries) for retries in (1, 0, 1)]
    old.hung_up.set()
    await harness.answer(m.AwaitActorChange, ActorView(2, ActorState.RESTARTING, 1, old.peer, CRASH))
    later, _ = core.start(on=queue)
    new = await harness.start_actor(1)
    assert new.task_ids == [sent[0][0].id, sent[2][0].id, later.id]
    assert outcome(sent[1][1]) is ActorUnavailableError


async def test_a_dead_actors_error_says_whether_the_call_may_have_run(harness, core, actor):
    queue = actor().queues[""]
    worker = await harness.start_actor()
    refs = [core.start(on=queue)[1], core.start(core.tasks.new_ref(), on=queue)[1]]
    await harness.answer(m.AwaitActorChange, ActorView(2, ActorState.DEAD, 0, worker.peer, CRASH))
    refs.append(core.start(on=queue)[1])
    assert [load_error(ref._payload).may_have_run for ref in refs] == [True, False, False]


async def test_a_call_after_a_kill_skips_the_process_that_is_being_killed(harness, core, actor):
    submitter, old = actor(), await harness.start_actor()
    core.loop.spawn(core.actors.kill, submitter.id.hex(), "killed", 0, False)
    await harness.answer(m.DestroyActor, 1)
    task, _ = core.start(on=submitter.queues[""])
    assert (old.calls, (await harness.start_actor(1)).task_ids) == ([], [task.id])


async def test_a_groups_backlog_stays_with_its_caller_and_holds_up_no_other_group(harness, core, actor):
    queues, worker = actor(False, io=1).queues, await harness.start_actor()
    backlog = [core.start(on=queues[""])[0] for _ in range(2000)]
    await harness.settle(0.1)
    urgent, _ = core.start(on=queues["io"], concurrency_group="io")
    assert (worker.task_ids[-1], backlog[-1].state) == (urgent.id, QUEUED)
    for task in backlog:
        worker.reply(task)
    assert list(core.tasks.pending) == [urgent.id]


async def test_the_limit_on_pending_calls_counts_only_those_that_are_pending(harness, core, actor):
    submitter, worker = actor(), await harness.start_actor()
    task, _ = core.start(on=submitter.queues[""])
    submitter.admit(task, 1)
    with pytest.raises(PendingCallsLimitExceeded):
        submitter.admit(task, 1)
    worker.reply(task)
    submitter.admit(task, 1)
