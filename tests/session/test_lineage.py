import pytest

import tinyray
from tests.support import LARGE, error_of, fetch, run
from tinyray.exceptions import ObjectLostError, ObjectReconstructionFailedError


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
