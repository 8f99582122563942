import pytest

SUITE = """
import os, signal, threading, time, pytest, tinyray

@tinyray.remote(num_cpus=2)
class Printer:
    def jam(self, path):
        open(path, "w").close()
        wait_for_paper()

def wait_for_paper():
    time.sleep(300)

@tinyray.remote
def report():
    pass

def time_is_up():
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            return threading.Thread(target=thread.function, args=thread.args).start()
    signal.setitimer(signal.ITIMER_REAL, 0.01)

def test_it(tinyray_cluster, tmp_path):
    with tinyray.nursery():
        printer = Printer.remote()
        jammed = printer.jam.remote(tmp_path / "jammed")
        while not (tmp_path / "jammed").exists():
            time.sleep(0.01)
        refs = [report.remote() for _ in range(3)]
        time_is_up()
        tinyray.get([jammed, *refs])
"""


@pytest.mark.parametrize("method", ["signal", pytest.param("thread", marks=pytest.mark.long)])
def test_the_report_of_a_timeout_has_the_pending_calls_and_the_stacks(python, tmp_path, method):
    (tmp_path / "test_hang.py").write_text(SUITE)
    program = python("-m", "pytest", "--timeout=100", f"--timeout-method={method}", cwd=tmp_path)
    assert program.wait() == 1
    calls, _, stacks = program.stdout.partition("tinyray pending calls")[2].partition("workers' stacks")
    assert "Task Printer.jam is running in pid" in calls
    assert (
        "Task report needs 1 CPU, and waits for CPU, held by actor Printer" in calls
        and "3 like this" in calls
    )
    assert "in wait_for_paper" in stacks
