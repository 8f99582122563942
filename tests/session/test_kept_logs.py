import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

import tinyray
from tests.state.looking import command, task_id
from tests.support import ROOT, Puppet, error_of, fetch, run, wait_until
from tinyray._raylet.logs import FileSegments, MemorySegments, WorkerLogs
from tinyray._wire import messages as m


def test_a_log_is_found_by_any_id_and_outlives_its_workers(shutdown_after):
    tinyray.init(num_cpus=1, log_to_driver=False)
    actor = Puppet.options(name="clerk", max_restarts=1).remote(lambda: print("born", os.getpid()))
    first = fetch(actor.pid.remote())
    error_of(actor.run.remote(lambda: (print("dying", end="", file=sys.stderr), os._exit(1))))
    second = wait_until(lambda: tinyray.get(actor.pid.options(max_task_retries=5).remote()))
    tinyray.kill(actor, wait=True)
    ref = run.remote(print, "from a task")
    fetch(ref)
    lives = [f"(Puppet pid={first}) born {first}\n(Puppet pid={first}) dying\n"]
    lives.append(f"(Puppet pid={second}) born {second}\n")
    for name in ("clerk", repr(actor), actor._actor_ref.hex()[:12]):
        assert command("logs", name).stdout == "".join(lives)
    assert command("logs", first).stdout == lives[0]
    for name in (task_id(ref), repr(ref)):
        wait_until(lambda name=name: command("logs", name).stdout.endswith(") from a task\n"))
    everything = command("logs", tinyray.get_runtime_context().get_job_id()).stdout
    assert all(text in everything for text in (*lives, "from a task"))
    assert "no worker, actor, task or job is known as 'nobody'" in command("logs", "nobody", status=1).output


def test_a_silent_actor_is_said_to_have_no_output(cluster):
    fetch((_actor := Puppet.options(name="mute").remote()).pid.remote())
    result = command("logs", "mute")
    assert (result.stdout, "no output of actor" in result.stderr) == ("", True)


def test_following_shows_new_output_and_ends_with_the_actor(cluster, python):
    actor = Puppet.options(name="diarist").remote(lambda: print("monday"))
    fetch(actor.pid.remote())
    address = tinyray.get_runtime_context().gcs_address
    follower = python("-m", "tinyray", "logs", "diarist", "--follow", "--address", address)
    wait_until(lambda: "monday" in follower.stdout)
    fetch(actor.run.remote(print, "tuesday"))
    wait_until(lambda: "tuesday" in follower.stdout)
    actor.run.remote(lambda: (print("wednesday"), os._exit(1)))
    assert [line.split()[-1] for line in follower.succeed().stdout.splitlines()] == [
        "monday",
        "tuesday",
        "wednesday",
    ]


def test_a_script_keeps_the_latest_output_and_nothing_on_disk(tmp_path):
    script = """if True:
        import os, subprocess, sys, tinyray
        tinyray.init(num_cpus=1, log_to_driver=False)
        @tinyray.remote(max_calls=1)
        def flood():
            for number in range(30_000):
                os.write(1, b"%099d\\n" % number)
            return os.getpid()
        pid = tinyray.get(flood.remote())
        subprocess.run([sys.executable, "-m", "tinyray", "logs", "-f", str(pid), "--pid", str(os.getpid())])
    """
    folders = {"TINYRAY_HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | folders, cwd=ROOT, capture_output=True, text=True
    )
    numbers = [int(line.split()[-1]) for line in done.stdout.splitlines()]
    assert numbers[-3000:] == list(range(27_000, 30_000)) and len(numbers) < 15_000
    assert "are no longer kept" in done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.fixture(params=["memory", "files"])
def segments(request, tmp_path):
    segments = MemorySegments() if request.param == "memory" else FileSegments(lambda: tmp_path)
    segments.segment_bytes, segments.total_bytes = 100, 500
    return segments


def worker(name):
    return SimpleNamespace(id=name, job=SimpleNamespace(origin="job"), actor=None, peer=None)


def read(logs, name):
    data, offset = b"", 0
    while (chunk := logs.handlers()[m.ReadLog](m.ReadLog(name, offset))).data:
        data, offset = data + chunk.data, chunk.offset + len(chunk.data)
    return data.decode()


def test_a_node_drops_the_dead_first_and_stays_within_its_bound(segments, tmp_path):
    logs, text = WorkerLogs(segments), "".join(f"{number:09}\n" for number in range(55))

    def talk(name):
        for line in text.splitlines(keepends=True):
            logs.append(worker(name), line)

    for name in "abc":
        talk(name)
        assert read(logs, name) == text[-150:]
    logs.close("b")
    talk("d")
    assert [len(read(logs, name)) for name in "abcd"] == [150, 0, 150, 150]
    for name in "efghij":
        talk(name)
    kept = [read(logs, name) for name in "acdefghij"]
    assert all(map(text.endswith, kept)) and kept[-1]
    assert max(sum(map(len, kept)), sum(path.stat().st_size for path in tmp_path.iterdir())) <= 500


def test_a_folder_that_cannot_be_written_costs_one_warning(tmp_path, caplog):
    logs = WorkerLogs(FileSegments(lambda: tmp_path / "later"))
    for _ in range(3):
        logs.append(worker("a"), "lost\n")
    (tmp_path / "later").mkdir()
    logs.append(worker("a"), "kept\n")
    assert (read(logs, "a"), len(caplog.records)) == ("kept\n", 1)


def test_a_task_that_crashed_has_the_logs_of_all_its_attempts(shutdown_after):
    tinyray.init(num_cpus=1, log_to_driver=False)
    error_of(ref := run.options(max_retries=1).remote(lambda: (print("trying"), os._exit(1))))
    assert command("logs", task_id(ref)).stdout.count(") trying\n") == 2
