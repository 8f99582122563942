import contextlib
import os

import tinyray
from tests.support import LARGE, Puppet, echo, fetch, run
from tinyray._objects import arena


def test_a_second_process_joins_as_a_job_with_its_own_environment(cluster, driver, tmp_path):
    def surroundings():
        return [os.getenv("WHOSE"), os.getcwd(), tinyray.get_runtime_context().get_job_id()]

    def program(address=cluster.address):
        tinyray.init(address=address)
        return surroundings(), fetch(run.remote(surroundings)), len(fetch(echo.remote(bytes(LARGE))))

    ours = fetch(run.remote(surroundings))
    in_driver, in_worker, size = driver(program, env={"WHOSE": "second"}, cwd=tmp_path).result()
    assert in_driver == in_worker == ["second", str(tmp_path), in_driver[2]]
    assert in_driver[2] != ours[2]
    assert size == LARGE
    assert fetch(run.remote(surroundings)) == ours


def test_jobs_share_names_only_within_a_namespace(cluster, driver):
    def program(address=cluster.address):
        tinyray.init(address=address)
        fetch(tinyray.get_actor("keeper", namespace="shared").keep.remote("from afar"))
        return fetch(Puppet.options(name="keeper").remote().kept.remote())

    actor = Puppet.options(name="keeper").remote()
    assert driver(program).result() == []
    assert fetch(actor.kept.remote()) == ["from afar"]


def test_another_jobs_idle_leases_come_back(cluster, driver, board):
    def program(address=cluster.address):
        tinyray.init(address=address)
        fetch([echo.remote(n) for n in range(100)])
        board.hang("idle")

    driver(program)
    board.wait("idle")
    assert fetch(echo.options(num_cpus=2).remote(1)) == 1


def test_a_job_sees_only_its_own_workers_output(cluster, driver, capfd):
    def program(address=cluster.address):
        tinyray.init(address=address)
        fetch(run.remote(print, "from the second job"))

    assert "from the second job" in driver(program).succeed().stdout
    tinyray.shutdown()
    assert "from the second job" not in capfd.readouterr().out


def test_a_put_that_goes_on_after_its_job_has_left_damages_no_other_job(cluster, driver, board):
    def program(address=cluster.address):
        def leave_and_write(window, *rest):
            if hasattr(window, "reserve"):  # which no pin of its own protects
                tinyray.shutdown()  # as a signal handler might
                board.pause("left")
            write(window, *rest)

        write, arena.write = arena.write, leave_and_write
        tinyray.init(address=address)
        with contextlib.suppress(tinyray.exceptions.RaySystemError):
            while tinyray.is_initialized():
                tinyray.put(b"1" * LARGE)

    leaver = driver(program)
    board.wait("left")
    refs = [tinyray.put(b"2" * LARGE) for _ in range(100)]
    board.resume("left")
    leaver.succeed()
    assert {value.count(b"2") for value in fetch(refs)} == {LARGE}
