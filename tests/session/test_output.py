import ctypes
import os
import re
import resource
import sys
import tempfile
import threading
from pathlib import Path

import pytest

import tinyray
from tests.support import Puppet, error_of, fetch, run, wait_until
from tinyray._model.lines import MarkedLines
from tinyray._node import folding
from tinyray._raylet.streams import Stream


class Terminal:
    def __init__(self, capsys):
        self._capsys = capsys
        self.out = self.err = ""

    def read(self):
        out, err = self._capsys.readouterr()
        self.out, self.err = self.out + out, self.err + err
        return self


def as_drawn(text):
    lines = []
    for line in text.split("\n"):
        shown = ""
        for piece in line.split("\r"):
            shown = piece + shown[len(piece) :]
        lines.append(re.sub(r" pid=\d+", "", shown.rstrip()))
    return lines


def test_an_unfinished_line_and_a_bar_show_while_the_task_runs(cluster, board, capsys):
    def work():
        from tqdm import tqdm

        print("loading...", end="")
        board.pause("loading")
        print(" done")
        board.pause("loaded")
        for step in tqdm(range(3), mininterval=0, bar_format="step {n}"):
            board.pause(f"step {step}")

    terminal, ref = Terminal(capsys), run.remote(work)
    wait_until(lambda: terminal.read().out.endswith("loading..."))
    board.resume("loading")
    wait_until(lambda: terminal.read().out.endswith("loading... done\n"))
    board.resume("loaded")
    for step in range(3):
        wait_until(lambda step=step: as_drawn(terminal.read().err) == [f"(run) step {step}"])
        board.resume(f"step {step}")
    fetch(ref)
    wait_until(lambda: as_drawn(terminal.read().err) == ["(run) step 3", ""])


@pytest.mark.parametrize(
    ("writes", "screen"),
    [
        (["a one", "b two\n", "a  more\n"], ["a: one", "b: two", "a:  more", ""]),
        (["a one", "b two\n", "a \n", "a \n"], ["a: one", "b: two", "a:", ""]),
        (["a \r10 of 99", "b \r1", "a \r11 of 99", "b \r2"], ["b: 2"]),
        (["a \r1", "b news\n", "a \r2\n"], ["a: 1", "b: news", "a: 2", ""]),
        (["a 0", "b \n", "b \r1", "a \n2\n3\n4"], ["a: 0", "b:", "b: 1", "a: 2", "a: 3", "a: 4"]),
        (["a text", "b \r1"], ["a: text", "b: 1"]),
    ],
)
def test_writers_share_a_screen(writes, screen):
    lines = MarkedLines()
    assert as_drawn("".join(lines.add(write[0], f"{write[0]}: ", write[2:]) for write in writes)) == screen


def test_text_is_the_same_wherever_a_read_ends():
    data = "né\r\n1\r2\r\n€\r".encode()
    for cut in range(len(data)):
        stream = Stream()
        pieces = stream.feed(data[:cut], 0) + stream.feed(b"", 9) + stream.feed(data[cut:], 9)
        assert "".join(text for _, text in pieces + stream.end_line()) == "né\n1\r2\n€\n"


@pytest.mark.parametrize("variable", [None, "TINYRAY_DEDUP_LOGS"])
def test_a_line_from_many_workers_is_folded(shutdown_after, monkeypatch, capsys, variable):
    if variable:
        monkeypatch.setenv(variable, "0")
    tinyray.init(num_cpus=1)
    actors = [Puppet.remote(lambda: print(f"model loaded\nshard {os.getpid()}")) for _ in range(5)]
    fetch([actor.pid.remote() for actor in actors] + [run.remote(print, "tick\ntick\ntick")])
    tinyray.shutdown()
    lines = [line.partition(") ")[2] for line in capsys.readouterr().out.splitlines()]
    folded = ["model loaded", "model loaded [repeated 4x across 5 workers]"]
    assert [line for line in lines if "model" in line] == (["model loaded"] * 5 if variable else folded)
    assert (lines.count("tick"), sum("shard" in line for line in lines)) == (3, 5)


def test_the_count_of_folded_lines_comes_without_more_output(shutdown_after, monkeypatch, capsys):
    monkeypatch.setattr(folding, "WINDOW_SECONDS", 2)
    tinyray.init(num_cpus=1)
    terminal, actors = Terminal(capsys), [Puppet.remote() for _ in range(3)]
    fetch([actor.pid.remote() for actor in actors])
    fetch([actor.run.remote(print, "hello") for actor in actors])
    expected = ["(Puppet) hello", "(Puppet) hello [repeated 2x across 3 workers]", ""]
    wait_until(lambda: as_drawn(terminal.read().out) == expected)


@pytest.mark.parametrize("fd", [1, 2])
def test_a_file_put_in_the_place_of_a_stream_gets_only_the_users_text(cluster, capsys, fd):
    def solve():
        stream, saved = (sys.stdout, sys.stderr)[fd - 1], os.dup(fd)
        with tempfile.TemporaryFile() as log:
            os.dup2(log.fileno(), fd)
            print("inside", file=stream)
            os.dup2(saved, fd)
            print("outside", file=stream)
            return os.pread(log.fileno(), 100, 0)

    assert fetch(run.remote(solve)) == b"inside\n"
    terminal = Terminal(capsys)
    wait_until(lambda: as_drawn(terminal.read().out + terminal.err) == ["(run) outside", ""])


def decode_image(crash):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    print("opening cat.png")
    print("bad header", end="", file=sys.stderr)
    crash()


def fault_on_a_thread():
    def on_a_thread():
        ctypes.string_at(0)

    threading.Thread(target=on_a_thread).start()
    threading.Event().wait()


@pytest.mark.parametrize("is_actor", [False, True])
@pytest.mark.parametrize(
    ("crash", "frame"),
    [
        (lambda: ctypes.string_at(0), "decode_image"),
        (os.abort, "decode_image"),
        (fault_on_a_thread, "on_a_thread"),
        (lambda: os._exit(3), None),
    ],
    ids=["segfault", "abort", "thread", "exit"],
)
def test_a_crash_is_reported_with_its_stack_and_last_output(cluster, is_actor, crash, frame):
    call = (_actor := Puppet.remote()).run if is_actor else run.options(max_retries=0)
    text = str(error_of(call.remote(decode_image, crash)))
    assert "on stdout:\n  opening cat.png\n" in text and "on stderr:\n  bad header" in text
    assert (f"in {frame}\n" in text) if frame else "Stack" not in text
    assert "runner.py" not in text


def test_a_failed_constructor_is_printed_once_unless_a_call_reports_it(cluster, board, caplog):
    def start(name):
        board.pause(name)
        raise ValueError(f"no {name} config")

    heard, _unheard = Puppet.remote(lambda: start("heard")), Puppet.remote(lambda: start("unheard"))
    call = heard.pid.remote()
    board.resume("heard")
    assert "no heard config" in str(error_of(call))
    board.resume("unheard")
    (message,) = wait_until(lambda: caplog.messages)
    assert "in start\n" in message and message.endswith("ValueError: no unheard config")


def test_ps_shows_what_each_worker_runs(cluster, board):
    def title(pid):
        return Path(f"/proc/{pid}/cmdline").read_bytes().rstrip(b"\0").decode()

    actor = Puppet.remote(lambda: board.pause("constructor"))
    pid = board.wait("constructor")
    assert title(pid) == "tinyray::Puppet.__init__"
    board.resume("constructor")
    wait_until(lambda: title(pid) == "tinyray::Puppet")
    _refs = actor.run.remote(board.hang, "method"), run.options(name="é" * 2000).remote(board.pause, "task")
    assert title(board.wait("method")) == "tinyray::Puppet.run"
    pid = board.wait("task")
    assert re.fullmatch("tinyray::é+", title(pid))
    board.resume("task")
    wait_until(lambda: title(pid) == "tinyray::IDLE")
    assert fetch(run.remote(lambda: os.environ["PATH"])) == os.environ["PATH"]


def test_the_message_of_sys_exit_is_among_a_workers_last_words(cluster):
    assert "no licence found" in str(
        error_of(run.options(max_retries=0).remote(sys.exit, "no licence found"))
    )


def test_what_c_and_the_original_streams_print_is_not_held_back(python, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    (tmp_path / "program.py").write_text(
        """
import ctypes, sys, tinyray

def speak():
    ctypes.CDLL(None).printf(b"from C\\n")
    print(sys.stdout.name, sys.stdout.mode, file=sys.__stdout__)

tinyray.init(num_cpus=1)
tinyray.get(tinyray.remote(speak).remote())
"""
    )
    output = python(tmp_path / "program.py").succeed().stdout
    assert "from C" in output
    assert "<stdout> w" in output
