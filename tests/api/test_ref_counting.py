"""Each object here holds the last handle of an actor, whose exit hook shows when the object is freed."""

import gc
import os
import pickle
import signal

import pytest

import tinyray
from tests.support import LARGE, Puppet, echo, error_of, fail, fetch, run


class Watcher:
    def __init__(self, board):
        self._board = board
        self._barriers = 0

    def put(self, name="object", padding=0):
        board = self._board
        actor = Puppet.remote(on_exit=lambda: board.post(f"{name} freed"))
        fetch(actor.pid.remote())
        return tinyray.put({"value": "intact", "actor": actor, "padding": bytes(padding)})

    def wait_freed(self, name="object"):
        self._board.wait(f"{name} freed")

    def is_kept(self):
        """Whether the object outlasts one that is dropped now."""
        self._barriers += 1
        self.put(f"barrier {self._barriers}")
        self.wait_freed(f"barrier {self._barriers}")
        return not self._board.count("object freed")


@pytest.fixture
def watcher(board):
    return Watcher(board)


@pytest.mark.portable
@pytest.mark.parametrize("padding", [0, LARGE])
def test_an_object_lives_as_long_as_its_ref(session, watcher, padding):
    ref = watcher.put(padding=padding)
    assert watcher.is_kept()
    del ref
    watcher.wait_freed()


@pytest.mark.portable
def test_a_ref_in_a_cycle_is_released_by_the_collector(session, watcher):
    cycle = [watcher.put()]
    cycle.append(cycle)
    del cycle
    gc.collect()
    watcher.wait_freed()


@pytest.mark.portable
def test_a_pending_task_keeps_its_arguments(session, board, watcher):
    gate = run.remote(board.pause, "gate")
    result = run.remote(lambda _, refs: tinyray.get(refs[0])["value"], gate, [watcher.put()])
    assert watcher.is_kept()
    board.resume("gate")
    assert fetch(result) == "intact"
    del result
    watcher.wait_freed()


@pytest.mark.portable
def test_an_object_keeps_the_refs_inside_it_at_any_depth(session, watcher):
    ref = watcher.put()
    for padding in (0, LARGE, 0):
        ref = tinyray.put([ref, bytes(padding)])
    assert watcher.is_kept()
    for _ in range(3):
        ref = fetch(ref)[0]
    assert watcher.is_kept()
    assert fetch(ref)["value"] == "intact"
    del ref
    watcher.wait_freed()


@pytest.mark.portable
def test_a_result_keeps_the_refs_inside_it(session, watcher):
    result = echo.remote([watcher.put()])
    tinyray.wait([result])
    assert watcher.is_kept()
    del result
    watcher.wait_freed()


@pytest.mark.portable
def test_a_result_that_was_dropped_before_it_came_keeps_nothing(session, board, watcher):
    run.remote(lambda refs: board.pause("task") or refs, [watcher.put()])
    board.wait("task")
    assert watcher.is_kept()
    board.resume("task")
    watcher.wait_freed()


@pytest.mark.portable
@pytest.mark.parametrize("ending", ["forgets", pytest.param("dies", marks=pytest.mark.processes)])
def test_a_borrower_keeps_an_object_until_it_lets_go_or_dies(session, watcher, ending):
    borrower = Puppet.remote()
    fetch(borrower.keep.remote([watcher.put()]))
    assert watcher.is_kept()
    if ending == "forgets":
        borrower.forget.remote()
    else:
        os.kill(fetch(borrower.pid.remote()), signal.SIGKILL)
    watcher.wait_freed()


@pytest.mark.portable
def test_an_object_outlives_the_borrower_that_passed_it_on(session, watcher):
    middle, last = Puppet.remote(), Puppet.remote()
    fetch(middle.run.remote(lambda refs: tinyray.get(last.keep.remote(refs)), [watcher.put()]))
    tinyray.kill(middle)
    assert watcher.is_kept()
    assert fetch(fetch(last.kept.remote())[0][0])["value"] == "intact"
    last.forget.remote()
    watcher.wait_freed()


@pytest.mark.portable
def test_a_ref_found_inside_a_borrowed_object_is_borrowed_too(session, watcher):
    borrower, outer = Puppet.remote(), tinyray.put([watcher.put()])
    fetch(borrower.keep.remote(outer))
    del outer
    assert watcher.is_kept()
    borrower.forget.remote()
    watcher.wait_freed()


@pytest.mark.portable
def test_an_object_that_a_worker_owns_lives_as_long_as_the_drivers_ref(session, board, watcher):
    def put():
        actor = Puppet.remote(on_exit=lambda: board.post("object freed"))
        fetch(actor.pid.remote())
        return tinyray.put([actor])

    owner = Puppet.remote()
    ref = fetch(owner.run.remote(put))
    assert watcher.is_kept()
    del ref
    watcher.wait_freed()


@pytest.mark.parametrize("ending", ["failed", "cancelled", "bad argument", "dead actor"])
def test_a_call_that_goes_wrong_releases_its_arguments(session, watcher, ending):
    if ending == "failed":
        ref = run.remote(lambda _: 1 / 0, [watcher.put()])
    elif ending == "cancelled":
        ref = echo.options(num_cpus=3).remote([watcher.put()])
        tinyray.cancel(ref)
    elif ending == "bad argument":
        ref = run.remote(fail.remote(), [watcher.put()])
    else:
        actor = Puppet.remote()
        tinyray.kill(actor)
        ref = actor.keep.remote([watcher.put()])
    error_of(ref)
    del ref
    gc.collect()  # The error's traceback is a cycle that reaches the ref.
    watcher.wait_freed()


@pytest.mark.portable
def test_a_ref_captured_by_a_function_stays_valid(session, watcher):
    def capture(ref):
        return tinyray.remote(lambda: tinyray.get(ref)["value"])

    task = capture(watcher.put())
    assert fetch(task.remote()) == "intact"
    assert watcher.is_kept()
    assert fetch(task.remote()) == "intact"


def test_a_ref_that_the_user_pickles_stays_valid(session, watcher):
    data = pickle.dumps(watcher.put())
    assert watcher.is_kept()
    assert fetch(pickle.loads(data))["value"] == "intact"


@pytest.mark.portable
def test_refs_that_are_passed_on_and_dropped_at_once_are_never_freed_early(session):
    @tinyray.remote
    def relay(refs, hops):
        return relay.remote(refs, hops - 1) if hops else tinyray.get(refs[0])

    results = [relay.remote([tinyray.put(n)], 3) for n in range(60)]
    for _ in range(4):
        results = fetch(results)
    assert results == list(range(60))


def test_the_collector_may_drop_refs_at_any_moment(session):
    thresholds = gc.get_threshold()
    gc.set_threshold(1, 1, 1_000_000)
    try:
        for number in range(300):
            cycle = [tinyray.put(number)]
            cycle += [cycle, echo.remote(cycle[0])]
            assert fetch(cycle[2]) == number
    finally:
        gc.set_threshold(*thresholds)
