import os
import subprocess
import sys

import pytest
import trio
from click.testing import CliRunner

from tinyray._cli.main import main
from tinyray._simulator.determinism import run_repeatably
from tinyray._simulator.simulation import simulate


def run_command(*arguments):
    command = [sys.executable, "-m", "tinyray", "simulate", *arguments]
    env = {**os.environ, "PYTHONHASHSEED": "12345"}
    return subprocess.run(command, capture_output=True, text=True, env=env)


def test_the_first_seeds_break_no_rule():
    result = run_command("--seeds", "20")
    assert result.stdout.startswith("seeds 0 to 19: 0 failed"), result.stdout + result.stderr
    assert result.returncode == 0


def test_the_size_of_the_cluster_is_an_option():
    history = simulate(1, nodes=12, traced=True)
    assert history.violation is None
    assert any("node12 -> gcs" in line for line in history.lines)


@pytest.mark.parametrize("seed", range(4))
def test_a_seed_repeats_its_history(seed):
    assert simulate(seed, traced=True).lines == simulate(seed, traced=True).lines


def test_a_new_process_prints_the_same_trace():
    printed = run_command("--seed", "7").stdout
    assert printed.splitlines() == simulate(7, traced=True).lines
    assert printed.endswith("all is well\n")


def test_trio_still_lets_a_seed_order_its_tasks():
    """This relies on private names, which a release of trio may change."""

    def order(seed):
        woken = []

        async def wake(number):
            await trio.sleep(1)
            woken.append(number)

        async def main():
            async with trio.open_nursery() as nursery:
                for number in range(20):
                    nursery.start_soon(wake, number)

        run_repeatably(seed, main)
        return tuple(woken)

    assert len({order(1) for _ in range(10)}) == 1
    assert len({order(seed) for seed in range(10)}) == 10


@pytest.mark.parametrize("arguments", ["--seeds 0", "--nodes 0", "--seed x", "--seed 1 --seeds 5"])
def test_bad_options_are_named(arguments):
    result = CliRunner().invoke(main, ["simulate", *arguments.split()])
    assert result.exit_code == 2
    assert arguments.split()[0] in result.output.splitlines()[-1]
