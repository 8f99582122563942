import pytest

import tinyray
from tests.support import Puppet, echo, fetch

BAD_OPTIONS = [
    ("num_cpu", 1),
    ("num_cpus", -1),
    ("num_cpus", "two"),
    ("num_gpus", -1),
    ("resources", ["disk"]),
]
BAD_TASK_OPTIONS = [
    ("num_returns", -1),
    ("max_retries", -2),
    ("max_retries", 1.5),
    ("retry_exceptions", "yes"),
    ("retry_exceptions", [int]),
    ("max_restarts", 1),
]
BAD_ACTOR_OPTIONS = [
    ("max_restarts", -2),
    ("max_task_retries", -2),
    ("max_concurrency", -1),
    ("lifetime", "forever"),
    ("max_retries", 1),
]


@pytest.mark.portable
def test_a_bad_task_option_is_named(session):
    for name, value in BAD_OPTIONS + BAD_TASK_OPTIONS:
        with pytest.raises((TypeError, ValueError), match=name):
            echo.options(**{name: value}).remote()
        with pytest.raises((TypeError, ValueError), match=name):
            tinyray.remote(**{name: value})(lambda: None)


@pytest.mark.portable
def test_a_bad_actor_option_is_named(session):
    for name, value in BAD_OPTIONS + BAD_ACTOR_OPTIONS:
        with pytest.raises((TypeError, ValueError), match=name):
            Puppet.options(**{name: value}).remote()


def test_a_misspelt_option_is_answered_with_the_right_one(session):
    with pytest.raises(ValueError, match="num_cpus"):
        echo.options(num_cpu=1)


def test_a_bad_resource_is_named(session):
    for options, culprit in [
        ({"resources": {"disk": -1}}, "disk"),
        ({"resources": {"disk": "big"}}, "disk"),
        ({"resources": {"CPU": 1}}, "num_cpus"),
        ({"num_cpus": float("nan")}, "num_cpus"),
        ({"num_cpus": float("inf")}, "num_cpus"),
    ]:
        with pytest.raises((TypeError, ValueError), match=culprit):
            echo.options(**options).remote()


def test_an_unknown_async_backend_is_answered_with_the_known_ones(session):
    class Sleeper:
        async def nap(self):
            pass

    with pytest.raises(ValueError, match="trio"):
        tinyray.remote(async_backend="curio")(Sleeper).remote()


@pytest.mark.portable
def test_a_wrong_signature_raises_at_the_call(session):
    actor = Puppet.remote()
    with pytest.raises(TypeError):
        echo.remote(1, 2)
    with pytest.raises(TypeError, match="colour"):
        echo.remote(colour=1)
    with pytest.raises(TypeError, match="colour"):
        Puppet.remote(colour=1)
    with pytest.raises(TypeError, match="item"):
        actor.keep.remote()
    assert fetch(actor.keep.remote("first")) == 1


@pytest.mark.portable
def test_a_direct_call_says_to_write_remote(session):
    actor = Puppet.remote()
    for target, advice in [(echo, "echo.remote"), (Puppet, "Puppet.remote"), (actor.pid, "pid.remote")]:
        with pytest.raises(TypeError, match=advice):
            target()


@pytest.mark.portable
def test_an_unknown_method_is_named(session):
    with pytest.raises(AttributeError, match="dance"):
        Puppet.remote().dance.remote()


def test_remote_refuses_what_is_neither_function_nor_class(session):
    with pytest.raises(TypeError, match="function"):
        tinyray.remote(num_cpus=1)(42)


@pytest.mark.portable
def test_get_and_wait_refuse_what_is_not_a_ref(session):
    ref = tinyray.put(1)
    for call, argument in [
        (tinyray.get, 1),
        (tinyray.get, [ref, 1]),
        (tinyray.get, [[ref]]),
        (tinyray.wait, ref),
        (tinyray.wait, [ref, 1]),
    ]:
        with pytest.raises((TypeError, ValueError), match=r"(?i)object ?ref"):
            call(argument)


@pytest.mark.portable
def test_wait_refuses_what_it_could_never_satisfy(session):
    ref = tinyray.put(1)
    with pytest.raises(ValueError, match="num_returns"):
        tinyray.wait([ref], num_returns=2)
    with pytest.raises(ValueError):
        tinyray.wait([ref], num_returns=0)
    with pytest.raises(ValueError, match="unique"):
        tinyray.wait([ref, ref])
    with pytest.raises(ValueError, match="timeout"):
        tinyray.wait([ref], timeout=-1)


@pytest.mark.portable
def test_put_refuses_a_ref(session):
    with pytest.raises(TypeError, match="ObjectRef"):
        tinyray.put(tinyray.put(1))


@pytest.mark.portable
def test_kill_and_cancel_refuse_each_others_targets(session):
    with pytest.raises((TypeError, ValueError), match=r"(?i)actor"):
        tinyray.kill(echo.remote())
    with pytest.raises((TypeError, ValueError), match=r"(?i)ref"):
        tinyray.cancel(Puppet.remote())


def test_a_kill_with_a_bad_timeout_kills_nothing(session):
    actor = Puppet.remote()
    with pytest.raises(ValueError, match="timeout"):
        tinyray.kill(actor, force=False, timeout=-1)
    assert fetch(actor.keep.remote("first")) == 1


@pytest.mark.portable
def test_exit_actor_refuses_to_run_outside_an_actor(session):
    with pytest.raises(TypeError, match="actor"):
        tinyray.actor.exit_actor()


@pytest.mark.portable
def test_get_if_exists_needs_a_name(session):
    with pytest.raises(ValueError, match="name"):
        Puppet.options(get_if_exists=True).remote()
