import dataclasses

import pytest

import tinyray
from tests.support import LARGE, PATIENCE, Puppet, UserError, echo, fail, fetch, run
from tinyray.exceptions import GetTimeoutError

pytestmark = pytest.mark.portable


def test_values_come_back_as_they_went(session):
    @dataclasses.dataclass
    class Point:
        x: int

    values = [None, True, 2**100, 1.5, "\udcff", b"", (1, [2]), {1: {2}}, Point(1)]
    for value in [*values, b"x" * LARGE, "x" * LARGE, list(range(100_000))]:
        for copy in fetch([tinyray.put(value), echo.remote(value), echo.remote(tinyray.put(value))]):
            assert type(copy) is type(value)
            assert copy == value


def test_sizes_around_the_inline_limit_survive_a_round_trip(session):
    values = [bytes([n % 251]) * (100 * 1024 + n) for n in range(-64, 64, 8)]
    assert fetch([echo.remote(value) for value in values]) == values


def test_a_stored_value_cannot_be_changed(session):
    value = [1]
    ref = tinyray.put(value)
    value.append(2)
    tinyray.get(ref).append(3)
    assert tinyray.get(ref) == [1]


def test_get_keeps_the_order_and_the_repeats_of_its_list(session):
    first, second = echo.remote(1), tinyray.put(2)
    assert fetch([second, first, second]) == [2, 1, 2]
    assert tinyray.get([]) == []


def test_get_of_a_list_raises_the_error_in_it(session):
    with pytest.raises(UserError):
        fetch([echo.remote(), fail.remote()])


@pytest.mark.parametrize("timeout", [0, 0.05])
def test_a_get_that_times_out_can_be_repeated(session, board, timeout):
    ready, ref = tinyray.put(1), run.remote(board.pause, "task")
    for refs in (ref, [ready, ref]):
        with pytest.raises(GetTimeoutError):
            tinyray.get(refs, timeout=timeout)
    assert tinyray.get(ready, timeout=timeout) == 1
    board.resume("task")
    assert fetch(ref) is None


def test_wait_splits_refs_and_keeps_their_order(session, board):
    slow = run.remote(board.pause, "task")
    first, failed, last = echo.remote(), fail.remote(), tinyray.put(1)
    refs = [first, slow, failed, last]
    assert tinyray.wait(refs, num_returns=3, timeout=PATIENCE) == ([first, failed, last], [slow])
    (ready,), rest = tinyray.wait(refs)  # Any one of those that are ready.
    assert ready != slow
    assert rest == [ref for ref in refs if ref != ready]
    assert tinyray.wait([]) == ([], [])


def test_a_wait_that_times_out_returns_what_is_ready(session, board):
    slow, ready = run.remote(board.pause, "task"), tinyray.put(1)
    for timeout in (0, 0.05):
        assert tinyray.wait([slow, ready], num_returns=2, timeout=timeout) == ([ready], [slow])


def test_draining_with_wait_yields_each_ref_once(session):
    pending, values = [echo.remote(n) for n in range(200)], []
    while pending:
        (ready,), pending = tinyray.wait(pending, timeout=PATIENCE)
        values.append(tinyray.get(ready))
    assert sorted(values) == list(range(200))


def test_a_borrower_can_wait_for_a_pending_ref(session, board):
    slow, borrower = run.remote(board.pause, "task"), Puppet.remote()

    def count_ready(refs, timeout):
        return len(tinyray.wait(refs, timeout=timeout, fetch_local=False)[0])

    assert fetch(borrower.run.remote(count_ready, [slow], 0.05)) == 0
    later = borrower.run.remote(count_ready, [slow], None)
    board.resume("task")
    assert fetch(later) == 1


def test_copies_of_a_ref_are_equal_and_hash_alike(session):
    ref, other = tinyray.put(1), tinyray.put(1)
    (copy,) = fetch(echo.remote([ref]))
    assert {ref: "found"}[copy] == "found"
    assert copy.hex() == ref.hex() != other.hex()
    assert ref != other
