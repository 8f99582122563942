import asyncio
import queue

import pytest

import tinyray
from tests.support import error_of, fetch, is_pending, run
from tinyray.util.queue import Empty, Full, Queue

pytestmark = [pytest.mark.portable, pytest.mark.usefixtures("session")]


def test_limits_and_batches_are_all_or_nothing():
    items = Queue(2)
    with pytest.raises(queue.Empty):
        items.get(timeout=0.01)
    with pytest.raises(Full):
        items.put_nowait_batch(range(3))
    assert items.empty()
    items.put_nowait_batch(iter("ab"))
    assert items.full() and len(items) == 2
    with pytest.raises(Full):
        items.put_nowait("c")
    with pytest.raises(Empty):
        items.get_nowait_batch(3)
    with pytest.raises(ValueError, match="timeout"):
        items.get(timeout=-1)
    assert [items.get_nowait(), *items.get_nowait_batch(1)] == ["a", "b"]


def test_a_task_waits_for_an_item_and_shutdown_ends_the_actor():
    items = Queue()
    taken = run.remote(items.get)
    assert is_pending(taken)
    asyncio.run(items.put_async("x"))
    assert fetch(taken) == "x"
    actor = items.actor
    items.shutdown()
    assert isinstance(error_of(actor.qsize.remote()), tinyray.exceptions.RayActorError)
    with pytest.raises(RuntimeError, match="shut down"):
        items.put(1)
