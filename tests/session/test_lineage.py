import pytest

import tinyray
from tests.support import LARGE, error_of, fetch, free, run, wait_until
from tinyray.exceptions import ObjectLostError, ObjectReconstructionFailedError
from tinyray.util import state


@pytest.fixture
def replace_node(cluster):
    nodes = [cluster.add_node(num_cpus=1, resources={"far": 1})]

    def replace():
        cluster.remove_node(nodes.pop(), allow_graceful=False)
        nodes.append(cluster.add_node(num_cpus=1, resources={"far": 1}))

    return replace


@tinyray.remote(resources={"far": 0.25})
def grow(board, name, *inputs):
    board.post("ran", name)
    return b"".join(inputs)[:LARGE].ljust(LARGE, b".") + name.encode()


def finished(ref):
    assert tinyray.wait([ref], timeout=30, fetch_local=False)[0]
    return ref


def test_a_lost_result_is_rebuilt_through_freed_and_live_arguments(replace_node, board):
    first = grow.remote(board, "a", tinyray.put(b"put" * LARGE))
    kept = grow.remote(board, "b", first)
    last = finished(grow.remote(board, "d", grow.remote(board, "c", first), kept))
    del first
    replace_node()
    assert fetch(last) == (b"put" * LARGE)[:LARGE] + b"d"
    assert board.read("ran").count("d") == 2
    assert fetch(run.remote(lambda refs: tinyray.get(refs[0])[-1:], [kept])) == b"b"
    assert board.read("ran").count("b") == 2


def test_refs_inside_a_rebuilt_result_work(replace_node):
    ref = finished(run.options(resources={"far": 1}).remote(lambda: (bytes(LARGE), tinyray.put("inner"))))
    replace_node()
    assert fetch(fetch(ref)[1]) == "inner"


@tinyray.remote(resources={"far": 0.25})
def pieces(board, *counts):
    """It yields one of `counts` on each run."""
    board.post("ran", "pieces")
    for index in range(counts[len(board.read("ran")) - 1]):
        yield bytes([index % 256]) * LARGE


def test_one_run_rebuilds_all_the_lost_items_of_a_generator(replace_node, board):
    items = list(pieces.options(_generator_backpressure_num_objects=1).remote(board, 4, 4))
    del items[1]
    replace_node()
    assert [item[-1] for item in fetch(items[::-1])] == [3, 2, 0]
    assert board.read("ran") == ["pieces"] * 2


def test_a_result_is_rebuilt_through_a_freed_item(replace_node, board):
    result = finished(grow.remote(board, "a", list(pieces.remote(board, 3, 0, 3))[2]))
    replace_node()
    assert fetch(result) == bytes([2]) * LARGE + b"a"


def test_an_item_that_is_not_yielded_again_is_lost(replace_node, board):
    first, _, last = pieces.remote(board, 3, 1)
    replace_node()
    assert fetch(first) == bytes(LARGE)
    with pytest.raises(ObjectReconstructionFailedError, match="yielded fewer"):
        fetch(last)


def test_the_retry_of_a_running_generator_replaces_its_lost_items(replace_node, board):
    """It takes its node's only CPU, so no second run could start beside it."""
    items = pieces.options(_generator_backpressure_num_objects=1).remote(board, 9, 9, 9)
    first = next(items)
    for _ in range(2):
        replace_node()
        assert fetch(run.options(num_cpus=0, resources={"far": 0.25}).remote(len, first)) == LARGE
    assert [fetch(item)[-1] for item in items] == list(range(1, 9))


def test_an_endless_generator_runs_again_only_as_far_as_it_had_come(replace_node, board):
    items = pieces.options(_generator_backpressure_num_objects=1).remote(board, 10**9, 10**9)
    first = next(items)
    tinyray.cancel(items)
    finished(items.completed())
    replace_node()
    assert fetch(first) == bytes(LARGE)
    wait_until(lambda: free("far") == 1)
    assert [task.state for task in state.list_tasks()].count("FINISHED") == 1


@pytest.mark.parametrize("num_returns", [4, "streaming"])
def test_one_run_rebuilds_all_the_freed_arguments_that_a_task_made(replace_node, board, num_returns):
    result = finished(
        grow.remote(board, "a", *pieces.options(num_returns=num_returns).remote(board, 4, 4, 4))
    )
    replace_node()
    assert fetch(result) == bytes(LARGE) + b"a"
    assert board.read("ran").count("pieces") == 2


def test_a_rebuilding_is_not_cancelled_with_the_task_that_its_owner_is_running(replace_node, board):
    def slow_again():
        board.post("ran", "slow")
        if len(board.read("ran")) == 2:
            board.wait("go")
        return bytes(LARGE)

    on_one_worker = run.options(num_cpus=2)
    (ref,) = fetch(
        on_one_worker.remote(lambda: [finished(run.options(resources={"far": 1}).remote(slow_again))])
    )
    unrelated = on_one_worker.remote(board.hang, "unrelated")
    board.wait("unrelated")
    replace_node()
    value = ref.future()
    board.wait("ran", 2)
    tinyray.cancel(unrelated)
    finished(unrelated)
    board.post("go", True)
    assert value.result(30) == bytes(LARGE)


def test_one_run_rebuilds_all_the_returns_of_a_task(replace_node, board):
    def three():
        board.post("ran", "three")
        return [bytes([index]) * LARGE for index in range(3)]

    refs = run.options(resources={"far": 1}, num_returns=3).remote(three)
    finished(refs[0])
    replace_node()
    assert [value[-1] for value in fetch(refs)] == [0, 1, 2]
    assert board.read("ran") == ["three"] * 2


def test_each_rebuilding_spends_a_retry(replace_node, board):
    ref = finished(grow.options(max_retries=1).remote(board, "a"))
    use = run.options(resources={"far": 0.25})  # so that no copy comes to this node
    replace_node()
    assert fetch(use.remote(len, ref)) == LARGE + 1
    replace_node()
    error = error_of(use.remote(len, ref))
    assert isinstance(error, ObjectReconstructionFailedError)
    assert "no retry left" in str(error)


def test_lineage_past_its_bound_is_named(replace_node, board):
    ref = grow.remote(board, "a")
    for _ in range(100):
        ref = grow.remote(board, "a", ref)
    finished(ref)
    replace_node()
    with pytest.raises(ObjectLostError, match="100 tasks deep"):
        fetch(ref)
