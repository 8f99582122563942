import uuid

import pytest

import tinyray
from tests.support import Puppet, fetch, run, wait_until
from tinyray.exceptions import ActorAlreadyExistsError


@pytest.fixture
def name():
    return uuid.uuid4().hex


@pytest.mark.portable
def test_a_name_finds_the_actor_from_the_driver_and_from_a_task(session, name):
    actor = Puppet.options(name=name).remote()
    fetch(tinyray.get_actor(name).keep.remote("driver"))
    fetch(run.remote(lambda: tinyray.get(tinyray.get_actor(name).keep.remote("task"))))
    assert fetch(actor.kept.remote()) == ["driver", "task"]


@pytest.mark.portable
def test_an_unknown_name_is_named(session, name):
    with pytest.raises(ValueError, match=name):
        tinyray.get_actor(name)


@pytest.mark.portable
def test_a_name_that_is_taken_raises_at_the_call_and_harms_nothing(session, name):
    actor = Puppet.options(name=name).remote()
    with pytest.raises(ActorAlreadyExistsError, match=name):
        Puppet.options(name=name).remote()
    assert fetch([actor.keep.remote("first")]) == [1]
    assert fetch(tinyray.get_actor(name).kept.remote()) == ["first"]


@pytest.mark.portable
def test_namespaces_keep_names_apart(session, name):
    actors = {space: Puppet.options(name=name, namespace=space).remote() for space in ("left", "right")}
    fetch([actor.keep.remote(space) for space, actor in actors.items()])
    assert fetch(tinyray.get_actor(name, namespace="right").kept.remote()) == ["right"]
    with pytest.raises(ValueError):
        tinyray.get_actor(name)


@pytest.mark.portable
def test_racing_get_if_exists_makes_one_actor(session, board, name):
    def join():
        options = Puppet.options(name=name, get_if_exists=True, lifetime="detached")
        return tinyray.get(options.remote(lambda: board.post("constructed")).keep.remote("item"))

    assert sorted(fetch([run.remote(join) for _ in range(6)])) == [1, 2, 3, 4, 5, 6]
    assert board.count("constructed") == 1
    tinyray.kill(tinyray.get_actor(name))


def test_the_name_is_free_when_kill_returns(session, name):
    for _ in range(5):
        actor = Puppet.options(name=name).remote()
        assert fetch(actor.keep.remote("item")) == 1
        tinyray.kill(actor)
        with pytest.raises(ValueError):
            tinyray.get_actor(name)


@pytest.mark.portable
def test_a_named_actor_ends_with_its_last_handle_and_frees_the_name(session, board, name):
    def is_free():
        try:
            tinyray.get_actor(name)
        except ValueError:
            return True
        return False

    actor = Puppet.options(name=name).remote(on_exit=lambda: board.post("exit"))
    fetch(actor.pid.remote())
    del actor
    board.wait("exit")
    wait_until(is_free)


def test_a_handle_from_get_actor_keeps_the_actor(session, board, name):
    actor = Puppet.options(name=name).remote()
    found = tinyray.get_actor(name)
    del actor
    fetch(Puppet.remote(on_exit=lambda: board.post("later actor ended")).pid.remote())
    board.wait("later actor ended")
    assert fetch(found.keep.remote("item")) == 1


@pytest.mark.portable
def test_a_detached_actor_outlives_its_handles(session, board, name):
    fetch(Puppet.options(name=name, lifetime="detached").remote().keep.remote("item"))
    fetch(Puppet.remote(on_exit=lambda: board.post("later actor ended")).pid.remote())
    board.wait("later actor ended")
    actor = tinyray.get_actor(name)
    assert fetch(actor.kept.remote()) == ["item"]
    tinyray.kill(actor)
