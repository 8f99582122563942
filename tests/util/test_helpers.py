import itertools
import threading
import weakref

import pytest

import tinyray
from tests.support import Puppet, echo, fetch, run
from tinyray import util
from tinyray.util import helpers


@pytest.mark.portable
def test_results_come_as_they_are_ready_and_input_is_read_only_as_needed(session, board):
    slow = run.remote(board.pause, "slow")
    assert next(util.as_completed([slow, echo.remote(1)], chunk_size=1)) == 1
    items = iter(range(10))
    results = util.map_unordered(echo, items, backpressure_size=2, chunk_size=1)
    first = next(results)
    assert next(items) == 2
    assert sorted([first, *results]) == [0, 1, *range(3, 10)]
    with pytest.raises(ValueError, match="chunk_size"):
        list(util.as_completed([slow], chunk_size=0))


@pytest.mark.portable
def test_named_actors_are_listed_by_namespace(session):
    actors = [Puppet.options(name="a").remote(), Puppet.options(name="b", namespace="other").remote()]
    fetch([actor.pid.remote() for actor in actors])
    assert util.list_named_actors() == ["a"]
    assert {"name": "b", "namespace": "other"} in util.list_named_actors(all_namespaces=True)
    tinyray.kill(actors[0], wait=True)
    assert util.list_named_actors() == []


def test_what_will_not_pickle_is_traced_to_its_variable(capsys):
    lock = threading.Lock()

    class Guarded:
        def use(self):
            return lock

    pickles, (failure,) = util.inspect_serializability(Guarded, name="Guarded")
    assert (pickles, failure.obj, failure.path) == (False, lock, ("Guarded", "use", "lock"))
    assert "Guarded -> use -> lock" in capsys.readouterr().out
    assert util.inspect_serializability(len) == (True, set())


def test_only_a_generator_can_stream():
    with pytest.raises(ValueError, match="no yield"):
        echo.options(num_returns="streaming")
    with pytest.raises(ValueError, match="no yield"):
        tinyray.method(num_returns="dynamic")(lambda self: None)


def test_as_completed_takes_all_that_is_ready_at_once_and_lets_it_go(session, monkeypatch):
    refs = [tinyray.put(number) for number in range(500)]
    first, lengths = weakref.ref(refs[0]), []
    monkeypatch.setattr(
        helpers, "wait", lambda refs, **kw: lengths.append(len(refs)) or tinyray.wait(refs, **kw)
    )
    results = util.as_completed(refs)
    del refs
    assert list(itertools.islice(results, 20)) == list(range(20))
    assert first() is None
    assert list(results) == list(range(20, 500))
    assert sum(lengths) < 1000
