import itertools
import json
import os
import pty
import re
import subprocess
import sys
import time

import pytest

import tinyray
from tests.support import PATIENCE, ROOT, Puppet, echo, fail, fetch, run, wait_until
from tinyray.util import state


def test_a_timeline_has_an_event_for_each_call_and_marks_kills(cluster, board, tmp_path):
    started = time.time()
    fetch([echo.remote() for _ in range(5)] + [run.options(name="nap").remote(time.sleep, 0.05)])
    killed, escalated = Puppet.remote(), Puppet.remote(on_exit=lambda: board.hang("hook"))
    pids = fetch([killed.pid.remote(), escalated.pid.remote()])
    _hung = run.options(name="hung").remote(board.hang, "hung")
    board.wait("hung")
    tinyray.kill(killed)
    tinyray.kill(escalated, force=False, timeout=0.1)
    wait_until(lambda: {actor.state for actor in state.list_actors()} == {"DEAD"})
    assert tinyray.timeline(tmp_path / "trace.json") is None
    events = json.loads((tmp_path / "trace.json").read_text())
    calls = [event for event in events if event["ph"] == "X"]
    assert sorted(call["name"] for call in calls) == ["Puppet.pid"] * 2 + ["echo"] * 5 + ["hung", "nap"]
    assert all(
        started <= call["ts"] / 1e6 <= (call["ts"] + call["dur"]) / 1e6 <= time.time() for call in calls
    )
    assert next(call["dur"] for call in calls if call["name"] == "nap") >= 49_000
    marks = {pid: [e["name"] for e in events if e["ph"] == "i" and e["pid"] == pid] for pid in pids}
    assert list(marks.values()) == [["kill", "exit"], ["kill", "escalation to SIGKILL"]]


def test_a_crash_is_not_marked_as_a_kill(cluster):
    tinyray.wait([run.options(max_retries=0).remote(os._exit, 1)])
    marks = [event for event in tinyray.timeline() if event["ph"] == "i"]
    assert [(mark["name"], "exit code 1" in mark["args"]["why"]) for mark in marks] == [("exit", True)]


def test_a_timeline_after_the_session_says_when_to_ask(tmp_path, monkeypatch):
    monkeypatch.setenv("TINYRAY_HOME", str(tmp_path))
    with pytest.raises(ConnectionError, match=r"between init\(\) and shutdown"):
        tinyray.timeline()


def test_calls_that_overlap_get_tracks_of_their_own(cluster, board):
    actor = Puppet.options(max_concurrency=3).remote()
    refs = [actor.run.remote(board.pause, "together") for _ in range(3)]
    board.wait("together", 3)
    board.resume("together")
    fetch(refs)
    fetch(actor.pid.remote())
    assert [event["tid"] for event in tinyray.timeline() if event["ph"] == "X"] == [1, 2, 3, 1]


def test_progress_yields_each_ref_as_it_finishes(cluster, board, capsys):
    slow, failed, value = run.remote(board.pause, "slow"), fail.remote(), tinyray.put(1)
    finished = tinyray.progress(iter([slow, failed, value, value]), desc="chores")
    assert sorted(ref.hex() for ref in itertools.islice(finished, 3)) == [
        failed.hex(),
        value.hex(),
        value.hex(),
    ]
    board.resume("slow")
    assert list(finished) == [slow]
    assert re.search(r"chores: 100%.* 4/4", capsys.readouterr().err)
    assert list(tinyray.progress([])) == []
    with pytest.raises(TypeError, match="item 1 is a int"):
        tinyray.progress([value, 1])


def test_output_does_not_garble_the_bar():
    script = """if True:
        import tinyray
        @tinyray.remote
        def talk(number):
            print("line", number)
        tinyray.init(num_cpus=2)
        refs = [talk.remote(number) for number in range(20)]
        for ref in tinyray.progress([*refs, talk.options(num_gpus=1).remote(-1)], mininterval=60):
            refs.remove(ref)
            if not refs:
                tinyray.shutdown()
                break
    """
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as terminal, open(theirs, "wb") as end:
        subprocess.run(
            [sys.executable, "-c", script], stdout=end, stderr=end, cwd=ROOT, timeout=4 * PATIENCE, check=True
        )
        os.write(theirs, b"the end")
        output = b""
        while not output.endswith(b"the end"):
            output += terminal.read(1 << 16)
    screen = []
    for line in output.decode().split("\n"):
        shown = ""
        for piece in line.split("\r"):
            shown = piece + shown[len(piece) :]
        screen.append(shown.rstrip())
    spoken = [line for line in screen if "line" in line]
    assert len(spoken) == 20
    assert [line for line in spoken if not re.fullmatch(r"\(talk pid=\d+\) line \d+", line)] == []
    assert len([line for line in screen if "/21" in line]) == 1
