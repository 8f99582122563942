import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"


def run(name, *arguments, code=0):
    command = [sys.executable, EXAMPLES / name, "--cpus=2", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert result.returncode == code, result.stdout + result.stderr
    return result


def test_index_of_the_standard_library_matches_a_serial_run():
    output = run("inverted_index.py", "--find", "JSONDecodeError").stdout
    assert int(re.search(r"from ([\d,]+) files", output)[1].replace(",", "")) > 300
    assert "json/decoder.py" in output
    assert "A serial run built the same index" in output


def test_index_counts_words_and_copes_with_odd_files(tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep" / "most.txt").write_text("Fox, fox; FOX! café")
    (tmp_path / "latin1.txt").write_bytes(b"fox \xff fox")
    (tmp_path / os.fsdecode(b"odd\xff\n")).write_text("fox")
    (tmp_path / "empty").touch()
    (tmp_path / "binary").write_bytes(b"fox\0")
    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(10**9)
    (tmp_path / "broken").symlink_to("nowhere")
    (tmp_path / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe")

    output = run("inverted_index.py", tmp_path, "--find", "Fox", "café", "absent").stdout

    assert "Indexed 2 different words from 4 files" in output
    assert "Skipped 1: binary\nSkipped 1: larger than" in output
    assert "Skipped 2: not a regular file" in output
    ranking = output.partition("fox: 6 times in 3 files\n")[2].split()[:6]
    assert ranking == ["3", "deep/most.txt", "2", "latin1.txt", "1", r"'odd\udcff\n'"]
    assert "café: 1 times in 1 files" in output
    assert "absent: 0 times in 0 files" in output
    assert "A serial run built the same index" in output


@pytest.mark.parametrize(
    ("name", "cause"), [("missing", "No such file"), ("file", "Not a directory"), ("empty", "no files")]
)
def test_index_names_what_is_wrong_with_a_folder(tmp_path, name, cause):
    (tmp_path / "file").touch()
    (tmp_path / "empty").mkdir()
    message = run("inverted_index.py", tmp_path / name, code=2).stderr
    assert cause in message
    assert str(tmp_path / name) in message


def test_parameter_server_learns():
    output = run("parameter_server.py").stdout
    before, after = map(float, re.search(r"from ([\d.]+)% to ([\d.]+)%", output).groups())
    assert before < 70
    assert after > 95


def test_parameter_server_needs_a_trainer():
    assert "--trainers must be at least 1" in run("parameter_server.py", "--trainers=0", code=2).stderr


def test_the_kill_ladder_shows_each_step(python):
    output = python(EXAMPLES / "kill_ladder.py").succeed().stdout
    steps = re.findall(r"^(.*): ended by (\w+) after", output, re.MULTILINE)
    assert steps == [
        ("polite, asked", "exit_request"),
        ("stubborn, asked", "sigkill"),
        ("stubborn, forced", "sigkill"),
    ]
    assert output.count("tidying up") == output.count("refusing to leave") == 1
