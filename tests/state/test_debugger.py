import asyncio
import os
import re
import shlex
import sys

import pytest
from click.testing import CliRunner

import tinyray
from tests.state.looking import command, task_id
from tests.support import Puppet, error_of, fetch, run, wait_until
from tinyray._cli.main import main
from tinyray._observe import views
from tinyray._observe.survey import survey


def stops(count):
    address = tinyray.get_runtime_context().gcs_address
    wait_until(lambda: len(views.breakpoints(survey(address, ("breakpoints",), 3))) == count)


def debug(typed, *arguments):
    address = tinyray.get_runtime_context().gcs_address
    result = CliRunner().invoke(main, ["debug", *map(str, arguments), "--address", address], input=typed)
    assert result.exit_code == 0, result.output
    return result.output


def double(value):
    return 2 * value


def total(prices):
    result = sum(prices)
    breakpoint()
    result = double(result)
    return round(result)


def test_a_task_stops_says_how_to_attach_and_can_be_inspected_and_changed(cluster, capsys):
    ref, said = run.remote(total, [1, 2]), []
    hint = wait_until(
        lambda: said.append(capsys.readouterr().err) or re.search("tinyray (debug .*)\n", "".join(said))
    )
    assert "test_debugger.py" in "".join(said)
    first = (
        CliRunner()
        .invoke(main, shlex.split(hint[1]), input="p prices\n1/0\nprint('hi')\n!result = 20\n")
        .output
    )
    assert all(
        text in first for text in ("total()", "(Pdb) [1, 2]", "ZeroDivisionError", "hi\n", "still stopped")
    )
    assert "no longer stopped" in debug("continue\n")
    assert fetch(ref) == 40
    assert "nothing is stopped at a breakpoint" in command("debug", status=1).stderr


@pytest.mark.parametrize("typed", ["next\n" * 9, "step\n" * 20, "break double\ncontinue\ncontinue\n"])
def test_the_debugger_ends_with_its_call(cluster, typed):
    actor = Puppet.remote()
    ref = actor.run.remote(total, [1, 2])
    stops(1)
    shown = debug("where\n" + typed)
    assert fetch(ref) == 6
    assert "double" in shown and f"{os.sep}tinyray{os.sep}_" not in shown
    assert fetch([actor.run.remote(double, 1), actor.run.remote(sys.gettrace)]) == [2, None]
    stops(0)


def test_a_breakpoint_in_a_loop_is_followed_and_quit_fails_the_task(cluster):
    def count():
        for _number in range(100, 200):
            breakpoint()

    ref = run.remote(count)
    stops(1)
    assert re.findall(r"\(Pdb\) (\d+)", debug("p _number\nc\np _number\nq\n")) == ["100", "101"]
    assert "BdbQuit" in str(error_of(ref))


@tinyray.remote
class Waiter:
    async def serve(self, table):
        breakpoint()
        await asyncio.sleep(0.01)
        table += 1
        return table


def test_one_of_several_is_chosen_and_an_await_can_be_stepped_over(cluster):
    waiters = [Waiter.remote(), Waiter.remote()]
    refs = [waiter.serve.remote(table) for waiter, table in zip(waiters, (10, 20), strict=True)]
    stops(2)
    shown = debug("7\n0\n")
    assert len(re.findall(r"(?m)^\d +\w+ +Waiter.serve ", shown)) == 2 and "not in the range" in shown
    assert "-> table += 1" in debug("next\nnext\nc\n", task_id(refs[1]))
    debug("c\n")
    assert fetch(refs) == [11, 21]


@pytest.mark.parametrize("how", ["cancel", "force", "kill"])
def test_stopped_work_can_be_ended(cluster, how):
    actor = Puppet.remote()
    ref = (actor.run if how == "kill" else run).remote(total, [])
    stops(1)
    tinyray.kill(actor) if how == "kill" else tinyray.cancel(ref, force=how == "force")
    errors = tinyray.exceptions
    assert isinstance(error_of(ref), errors.ActorDiedError if how == "kill" else errors.TaskCancelledError)
    stops(0)
    assert fetch(run.remote(sys.gettrace)) is None


def test_the_usual_variable_turns_breakpoints_off(cluster):
    assert fetch(run.options(runtime_env={"env_vars": {"PYTHONBREAKPOINT": "0"}}).remote(total, [1])) == 2


@pytest.mark.parametrize(
    "flood", ["print('x' * 3_000_000)", "for n in range(3): print('x' * 700_000)", "print(*range(300_000))"]
)
def test_a_flood_of_output_is_cut_short_and_the_prompt_still_comes(cluster, flood):
    ref = run.remote(total, [1, 2])
    stops(1)
    shown = debug(f"!{flood}\np prices\nc\n")
    assert len(shown) < 1_100_000
    assert "...\n(Pdb) [1, 2]" in shown[-500:]
    assert fetch(ref) == 6
