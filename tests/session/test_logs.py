import os
import re
import subprocess
import sys

import tinyray
from tests.support import Puppet, error_of, fetch, run, wait_until
from tinyray.util.state import resource_demand


def test_output_is_marked_with_its_source_and_arrives_before_the_exit(driver):
    def program():
        @tinyray.remote
        def chatty():
            print("to stdout")
            print("to stderr", file=sys.stderr)
            subprocess.run(["echo", "from a child"])
            return os.getpid()

        actor = Puppet.remote(lambda: print("from an actor"))
        return fetch([chatty.remote(), actor.pid.remote()])

    program = driver(program)
    task_pid, actor_pid = program.result()
    for text, output in [
        ("to stdout", program.stdout),
        ("from a child", program.stdout),
        ("to stderr", program.stderr),
    ]:
        assert re.search(rf"\(\S*chatty pid={task_pid}\) {text}\n", output)
    assert re.search(rf"\(\S*Puppet pid={actor_pid}\) from an actor\n", program.stdout)


def test_lines_written_in_pieces_by_two_workers_arrive_whole_and_in_order(driver):
    def program():
        def write(letter):
            for number in range(2000):
                for piece in (letter * 50, f" {number}", "\n"):
                    os.write(1, piece.encode())

        with tinyray.init(num_cpus=2):
            fetch([run.remote(write, letter) for letter in "ab"])

    output = driver(program).succeed().stdout
    for letter in "ab":
        numbers = re.findall(rf"^\(\S+ pid=\d+\) {letter}{{50}} (\d+)$", output, re.MULTILINE)
        assert numbers == [str(number) for number in range(2000)]


def test_odd_output_and_last_words_are_not_lost(driver):
    def program():
        fetch(run.remote(os.write, 1, b"not \xff text {0} %s\n"))
        error_of(run.options(max_retries=0).remote(lambda: (print("last words"), os._exit(1))))
        fetch(run.remote(print, "no newline", end=""))

    output = driver(program).succeed().stdout
    for text in ("text {0} %s", "last words", "no newline"):
        assert f"{text}\n" in output


def test_output_arrives_while_the_task_still_runs(shutdown_after, board, capsys):
    tinyray.init(num_cpus=1)
    run.remote(lambda: (print("under way"), board.hang("task")))
    wait_until(lambda: "under way" in capsys.readouterr().out)


def test_log_to_driver_false_silences_workers_and_never_blocks_them(driver):
    def program():
        tinyray.init(num_cpus=1, log_to_driver=False)
        fetch(
            run.remote(lambda: [print("noise\n" * 100_000, file=file) for file in (sys.stdout, sys.stderr)])
        )

    program = driver(program).succeed()
    assert "noise" not in program.stdout + program.stderr


def test_logging_level_decides_whether_warnings_show(driver):
    def start_at(level):
        def program():
            tinyray.init(num_cpus=1, logging_level=level)
            ref = run.options(resources={"unobtainium": 1}).remote(int)
            wait_until(resource_demand)
            tinyray.wait([ref], timeout=1.5)

        return driver(program)

    loud, quiet = start_at("warning"), start_at("error")
    assert "unobtainium" in loud.succeed().stderr
    assert "unobtainium" not in quiet.succeed().stderr
