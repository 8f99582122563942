import gc
import inspect
import os
import threading
from pathlib import Path

import numpy as np
import pytest

import tinyray
from tests.support import LARGE, Puppet, descendants, echo, fetch, run
from tinyray._wire.calls import MAX_CODES


def test_cycles_of_init_and_shutdown_leave_nothing(driver, board, tmp_path):
    def program():
        def holdings():
            gc.collect()
            return {
                "processes": sorted(descendants()),
                "threads": threading.active_count(),
                "descriptors": len(os.listdir("/proc/self/fd")),
                "shared memory": Path("/proc/self/maps").read_text().count("memfd:"),
                "files": os.listdir(tmp_path),
            }

        seen = [holdings()]
        for cycle in range(1, 4):
            with tinyray.init(num_cpus=2):
                fetch([echo.remote(bytes(LARGE)), Puppet.remote().pid.remote()])
                run.remote(board.hang, "task")
                board.wait("task", cycle)
            seen.append(holdings())
        return seen

    program = driver(program, cwd=tmp_path, env={"TMPDIR": str(tmp_path), "PYTHONWARNINGS": "default"})
    before, *after = program.result()
    assert after == [before] * 3
    assert program.stderr == ""


@pytest.mark.usefixtures("shutdown_after")
def test_an_array_stays_valid_after_shutdown():
    with tinyray.init(num_cpus=1):
        array = fetch(tinyray.put(np.full(LARGE, 7)))
    with tinyray.init(num_cpus=1):
        fetch(tinyray.put(np.zeros(LARGE)))
    assert (array == 7).all()


def test_a_worker_forgets_old_functions_and_is_sent_them_again(session):
    def numbered(number):
        def marked():
            return number

        return tinyray.remote(num_cpus=2)(marked)

    def count_functions():
        return sum(inspect.isfunction(one) and one.__name__ == "marked" for one in gc.get_objects())

    functions = [numbered(number) for number in range(MAX_CODES + 100)]
    for _ in range(2):
        assert fetch([function.remote() for function in functions]) == list(range(len(functions)))
    assert 0 < fetch(run.options(num_cpus=2).remote(count_functions)) <= MAX_CODES


def test_the_leak_check_fails_a_test_that_leaves_an_orphan(python, tmp_path):
    (tmp_path / "test_leaky.py").write_text(
        "import os\ndef test_orphan():\n    os.system('setsid sleep 321 &')\n"
    )
    program = python("-m", "pytest", "-p", "tests.conftest", tmp_path)
    assert program.wait() == pytest.ExitCode.TESTS_FAILED
    assert "sleep 321" in program.stdout.partition("leaked processes")[2]
