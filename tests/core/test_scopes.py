import contextlib
import types

import pytest

from tests.core.harness import BOOM, outcome
from tinyray._boundary import commit
from tinyray._core_worker.failures import mark_fetched
from tinyray._core_worker.scopes import Aborted, current_nursery
from tinyray._model.specs import Supervisor
from tinyray._wire import calls
from tinyray._wire import messages as m
from tinyray.exceptions import TaskCancelledError


@contextlib.contextmanager
def nursery_body(core, timeout=None):
    """Leaving it does not wait. The nursery has ended once it is out of `core.scopes.nurseries`."""
    with commit:
        nursery = core.scopes.open_nursery()
    core.loop.spawn(core.canceller.supervise, nursery, timeout)
    token = current_nursery.set(nursery)
    yield nursery
    current_nursery.reset(token)
    nursery.end_body(failed=False)


def run_call(core, supervisor=None):
    call = core.scopes.only_call = types.SimpleNamespace(
        task_id=b"parent", supervisor=supervisor, is_answered=False, stops_children=False, scope=None
    )
    return call


async def test_a_scope_holds_all_that_is_alive_and_nothing_that_has_ended(harness, core):
    with nursery_body(core) as nursery:
        tasks = [core.start()[0] for _ in range(3000)]
    assert list(nursery.tasks) == tasks
    worker = await harness.grant_lease()
    for task in tasks[:-1]:
        worker.reply(task)
    await harness.settle()
    assert (list(nursery.tasks), list(core.scopes.nurseries)) == (tasks[-1:], [nursery.id])
    worker.reply(tasks[-1])
    await harness.settle()
    assert not core.scopes.nurseries


async def test_a_nursery_waits_for_the_descendants_of_a_task_that_has_finished(harness, core):
    with nursery_body(core):
        task, _ = core.start()
    worker = await harness.grant_lease()
    worker.reply(task, flags=calls.HAS_DESCENDANTS)
    await harness.settle(1)
    assert core.scopes.nurseries
    worker.tell(0, calls.DESCENDANTS_ENDED, task.id)
    assert await harness.answer(m.EndDescendants) == m.EndDescendants(task.id, "await")
    assert (core.scopes.nurseries, core.tasks.ancestors) == ({}, {})


@pytest.mark.parametrize("recursive", [True, False])
async def test_only_a_recursive_cancel_reaches_past_a_task_that_has_finished(harness, core, recursive):
    task, ref = core.start()
    (await harness.grant_lease()).reply(task, flags=calls.HAS_DESCENDANTS)
    core.loop.spawn(core.canceller.cancel, ref, False, recursive)
    asked = [one.message for one in await harness.asked(m.EndDescendants)]
    assert (asked, outcome(ref)) == ([m.EndDescendants(task.id, "cancel")] * recursive, "done")


async def test_a_failure_stops_a_nursery_only_once_nobody_can_fetch_it(harness, core):
    with nursery_body(core) as nursery:
        (first, fetched), (second, dropped) = core.start(), core.start()
        worker = await harness.grant_lease()
        _, sibling = core.start(core.tasks.new_ref())
        for task in (first, second):
            worker.reply(task, BOOM.replace())
        mark_fetched(fetched._payload)
        del fetched
        await harness.settle()
        assert not nursery.is_stopping
        del dropped
        await harness.settle()
        assert outcome(sibling) is outcome(core.start()[1]) is TaskCancelledError
        with pytest.raises(Aborted):
            core.scopes.check_nursery()
    assert (nursery.failures, core.warnings) == ([BOOM], [])


async def test_a_timeout_ends_the_inner_nurseries_too_and_spares_what_is_outside(harness, core):
    _, outside = core.start()
    with nursery_body(core, timeout=0.5) as outer, nursery_body(core) as inner:
        _, inside = core.start()
        await harness.settle(1)
    await harness.settle()
    assert (outer.timed_out, inner.is_stopping, core.scopes.nurseries) == (True, True, {})
    assert (outcome(inside), outcome(outside)) == (TaskCancelledError, None)


async def test_a_paused_generator_is_stopped_when_its_reader_leaves_the_block(harness, core):
    with nursery_body(core):
        task, _ = core.start(yields="streaming", backpressure=1)
        await harness.grant_lease()
        pause = core.loop.submit(core.tasks.await_consumed, m.AwaitConsumed(task.id, 1, 0))
        await harness.settle(1)
        assert not pause.wait(0)
    await harness.settle()
    assert pause.result() == calls.STOP


async def test_a_tasks_scope_lasts_until_its_last_child_ends_and_then_says_so_once(harness, core):
    call, ends = run_call(core), []
    children = [core.start()[0] for _ in range(2)]
    worker = await harness.grant_lease()
    with commit:
        assert core.scopes.call_ended(call.task_id, call.scope, lambda: ends.append("ended"))
    worker.reply(children[0])
    assert (list(core.scopes.of_tasks), ends) == ([call.task_id], [])
    worker.reply(children[1])
    assert (core.scopes.of_tasks, ends) == ({}, ["ended"])


async def test_a_descendants_lost_failure_reaches_the_nursery_in_another_process(harness, core):
    with nursery_body(other := harness.add_core()) as nursery:
        run_call(core, Supervisor(other.me.peer, nursery.id))
        child = core.start()[0]
        (await harness.grant_lease()).reply(child, BOOM.replace())
        report = await harness.answer(m.ReportFailure)
        for _ in range(2):  # as any message may be repeated
            other.handlers()[m.ReportFailure](report)
    assert (nursery.failures, core.warnings) == ([BOOM], [])


async def test_a_failure_outside_any_nursery_is_printed_once_its_ref_is_dropped(harness, core):
    task, ref = core.start()
    (await harness.grant_lease()).reply(task, BOOM.replace())
    await harness.settle()
    assert (outcome(ref), core.warnings) == (ValueError, [])
    del ref
    await harness.settle()
    assert core.warnings == ["work failed, and nobody fetched the error:\nboom"]
