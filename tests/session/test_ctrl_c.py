import signal
import time

import pytest

import tinyray
from tests.support import NEVER, Puppet, descendants, echo, fetch, free, is_running, run, state_of, wait_until


@pytest.mark.parametrize("blocked_in", ["get", "wait"])
def test_ctrl_c_interrupts_only_the_call_that_waits(driver, board, blocked_in):
    def program():
        tinyray.init(num_cpus=2)
        actor = Puppet.remote()
        refs = [call.remote(lambda: board.pause("work") or "done") for call in (run, actor.run)]
        board.wait("work", 2)
        try:
            board.post("waiting")
            tinyray.get(refs) if blocked_in == "get" else tinyray.wait(refs)
        except KeyboardInterrupt:
            board.resume("work")
        return fetch([*refs, actor.keep.remote("item"), echo.remote(1)])

    program = driver(program)
    pid = board.wait("waiting")
    wait_until(lambda: state_of(pid) == "S")
    program.press_ctrl_c()
    assert program.result() == ["done", "done", 1, 1]
    assert board.count("work") == 2
    assert program.stderr == ""


@pytest.mark.parametrize("size", [10, 90_000, 300_000])
def test_a_storm_of_interrupts_breaks_nothing(driver, board, size):
    def program():
        armed, caught, submitted, sent = [], 0, [], 0

        def interrupt(*_):
            if armed:  # Only inside the `try` below.
                armed.clear()
                raise KeyboardInterrupt

        signal.signal(signal.SIGINT, interrupt)
        tinyray.init(num_cpus=2)
        actor, payload = Puppet.remote(), bytes(size)
        fetch([actor.pid.remote(), echo.remote()])
        board.post("ready")
        while caught < 300:
            sent += 1
            try:
                armed.append(True)
                actor.keep.remote(sent)
                submitted.append(sent)
                refs = [echo.remote(payload), actor.run.remote(bytes, payload), tinyray.put(payload)]
                tinyray.wait(refs)
                if fetch(refs) != [payload] * 3:
                    return "a value was damaged"
                armed.clear()
            except KeyboardInterrupt:
                caught += 1
        board.post("calm")
        board.wait("storm over")
        wait_until(lambda: free("CPU") == 2)
        return {"submitted": submitted, "ran": fetch(actor.kept.remote()), "after": fetch(echo.remote(1))}

    program = driver(program)
    pid = board.wait("ready")
    while not board.count("calm") and is_running(pid):
        program.press_ctrl_c()
        time.sleep(0.001)
    board.post("storm over")
    result = program.result()
    assert result["ran"] == sorted(set(result["ran"]))
    assert set(result["submitted"]) <= set(result["ran"])
    assert result["after"] == 1


def test_ctrl_c_during_init_leaves_a_process_that_can_init_again(driver):
    def program():
        # An interrupt inside an import would be Python's trouble, so everything is loaded first.
        with tinyray.init(num_cpus=1):
            fetch(echo.remote())
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for delay in (0.001, 0.005, 0.02, 0.08):
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                tinyray.init(num_cpus=1)
                time.sleep(NEVER)
            except KeyboardInterrupt:
                tinyray.shutdown()
        with tinyray.init(num_cpus=1):
            value = fetch(echo.remote(1))
        return value, sorted(descendants())

    assert driver(program).result() == [1, []]
