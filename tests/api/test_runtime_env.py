import importlib
import os
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

import tinyray
from tests.support import NEVER, ROOT, Puppet, echo, error_of, fetch, is_pending, run, wait_until
from tinyray.exceptions import RuntimeEnvSetupError
from tinyray.job_config import JobConfig
from tinyray.runtime_env import RuntimeEnv

portable = pytest.mark.portable


def variables(**values):
    return {"runtime_env": {"env_vars": values}}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@portable
def test_variables_are_inherited_one_by_one_and_stay_out_of_other_work(shutdown_after):
    tinyray.init(num_cpus=2, job_config=JobConfig(runtime_env={"env_vars": {"A": "job", "B": "job"}}))
    read = tinyray.remote(num_cpus=0)(lambda: [os.environ.get(name) for name in "ABC"])

    def nested():
        return fetch([read.remote(), read.options(**variables(C="child")).remote()])

    expected = [["job", "parent", None], ["job", "parent", "child"]]
    assert fetch(run.options(**variables(B="parent")).remote(nested)) == expected
    actor = Puppet.options(runtime_env=RuntimeEnv(env_vars={"B": "parent"})).remote()
    assert fetch(actor.run.remote(nested)) == expected
    assert fetch(read.remote()) == ["job", "job", None]
    assert (
        fetch(read.options(**variables(C="${HOME}:${NO_SUCH}:x")).remote())[2] == os.environ["HOME"] + "::x"
    )
    seen = fetch(actor.run.remote(lambda: tinyray.get_runtime_context().runtime_env))
    assert seen["env_vars"] == {"A": "job", "B": "parent"}
    assert tinyray.get_runtime_context().runtime_env.env_vars() == {"A": "job", "B": "job"}


@portable
@pytest.mark.processes
def test_variables_that_python_reads_at_its_start_take_effect(session, tmp_path):
    command = [sys.executable, "-c", "print(hash('text'))"]
    expected = int(subprocess.check_output(command, env={"PYTHONHASHSEED": "7"}))
    write(tmp_path, {"on_the_path.py": "VALUE = 3"})
    options = variables(PYTHONHASHSEED="7", PYTHONPATH=f"{tmp_path}:{ROOT}", PATH="/first:${PATH}")
    found = run.options(**options).remote(
        lambda: (
            hash("text"),
            importlib.import_module("on_the_path").VALUE,
            os.environ["PATH"].count("/first:"),
        )
    )
    assert fetch(found) == (expected, 3, 1)


@portable
def test_uploaded_files_reach_workers_after_the_originals_are_gone(shutdown_after, tmp_path):
    files = ["data.txt", "app.py", "big.bin", "secret.key", "sub/kept.txt", "sub/skipped.txt", ".git/HEAD"]
    project = write(tmp_path / "project", dict.fromkeys(files, "VALUE = 1"))
    write(project, {".gitignore": "*.key\n", "sub/.gitignore": "skipped.*\n", "data.txt": "x" * (5 << 20)})
    libraries = write(tmp_path / "libraries", {"package/__init__.py": "VALUE = 2", "single.py": "VALUE = 3"})
    modules = [str(libraries / "package"), libraries / "single.py"]
    runtime_env = {"working_dir": str(project), "py_modules": modules, "excludes": ["*.bin"]}
    tinyray.init(num_cpus=2, runtime_env=runtime_env)
    project.rename(tmp_path / "moved")
    libraries.rename(tmp_path / "moved too")

    def look():
        values = [importlib.import_module(name).VALUE for name in ("app", "package", "single")]
        return values, [name for name in files if os.path.exists(name)], os.path.getsize("data.txt")

    expected = [1, 2, 3], ["data.txt", "app.py", "sub/kept.txt"], 5 << 20
    assert fetch(run.remote(look)) == expected
    actor = Puppet.options(**variables(A="1")).remote()
    assert fetch(actor.run.remote(lambda: fetch(run.remote(look)))) == expected


@portable
@pytest.mark.processes
def test_a_task_can_name_a_zip_file_that_every_node_has(session, tmp_path):
    with zipfile.ZipFile(tmp_path / "code.zip", "w") as archive:
        archive.writestr("top/hello.txt", "hello")
    task = run.options(runtime_env={"working_dir": f"file://{tmp_path}/code.zip"})
    assert fetch(task.remote(lambda: Path("hello.txt").read_text())) == "hello"


@portable
def test_the_setup_hook_runs_once_in_each_worker_before_its_work(shutdown_after):
    def hook():
        os.environ["HOOKED"] = os.environ.get("HOOKED", "") + os.environ["A"]

    tinyray.init(num_cpus=1, runtime_env={"worker_process_setup_hook": hook, "env_vars": {"A": "a"}})
    assert fetch([run.remote(os.getenv, "HOOKED") for _ in range(3)]) == ["a"] * 3
    assert fetch(Puppet.options(**variables(A="b")).remote().run.remote(os.getenv, "HOOKED")) == "b"


def test_a_set_up_that_fails_crashes_or_hangs_fails_the_work_and_says_why(shutdown_after):
    def hook():
        exec(os.environ.get("CODE", ""), {"os": os, "time": time})

    tinyray.init(num_cpus=2, runtime_env={"worker_process_setup_hook": hook})
    hanging = {"env_vars": {"CODE": f"time.sleep({NEVER})"}, "config": {"setup_timeout_seconds": 1}}
    for runtime_env, reason in (
        ({"env_vars": {"CODE": "1 / 0"}}, "ZeroDivisionError"),
        ({"env_vars": {"CODE": "os._exit(7)"}}, "exit code 7"),
        ({"worker_process_setup_hook": "no_such_module.hook"}, "no_such_module"),
        ({"working_dir": "gcs://unknown.zip"}, "no package"),
        (hanging, "setup_timeout_seconds"),
    ):
        actor = Puppet.options(runtime_env=runtime_env, max_restarts=-1).remote()
        for ref in (echo.options(runtime_env=runtime_env).remote(), actor.pid.remote()):
            error = error_of(ref)
            assert isinstance(error, RuntimeEnvSetupError)
            assert reason in str(error)
    stuck = Puppet.options(**variables(CODE=f"time.sleep({NEVER})"))
    actors = [stuck.remote() for _ in range(9)]
    assert fetch(echo.remote(1)) == 1
    assert is_pending(actors[0].pid.remote())


def test_packages_serve_a_detached_actor_and_then_leave_nothing(cluster, tmp_path):
    tinyray.shutdown()
    runtime_env = {"working_dir": write(tmp_path, {"note": "hello"})}
    config = JobConfig(ray_namespace="shared", default_actor_lifetime="detached")
    tinyray.init(address=cluster.address, runtime_env=runtime_env, job_config=config)
    uri = tinyray.get_runtime_context().runtime_env["working_dir"]
    Puppet.options(name="reader", resources={"later": 1}).remote()
    tinyray.shutdown()

    tinyray.init(address=cluster.address, namespace="shared")
    cluster.add_node(resources={"later": 1})
    actor = tinyray.get_actor("reader")
    assert fetch(actor.run.remote(lambda: Path("note").read_text())) == "hello"
    tinyray.kill(actor, wait=True)
    wait_until(lambda: not cluster._embedded.gcs.packages.chunks)
    assert "no package" in str(error_of(echo.options(runtime_env={"working_dir": uri}).remote()))


def test_unpacked_files_go_even_when_the_driver_is_killed(driver, board, tmp_path):
    def main():
        tinyray.init(num_cpus=1, runtime_env={"working_dir": str(tmp_path)})
        board.post("directory", fetch(run.remote(os.getcwd)))
        board.hang("driver")

    driver(main)
    directory = Path(board.wait("directory"))
    assert directory.is_dir()
    os.kill(board.wait("driver"), 9)
    wait_until(lambda: not directory.parent.exists())


@portable
@pytest.mark.parametrize(
    ("runtime_env", "error"),
    [
        ("A=1", TypeError),
        ({"env_vars": {"A": 1}}, TypeError),
        ({"py_modules": "package"}, TypeError),
        ({"working_dir": "."}, ValueError),
        ({"config": {"setup_timeout_seconds": 0}}, ValueError),
    ],
)
def test_a_bad_runtime_env_is_refused(runtime_env, error):
    with pytest.raises(error):
        echo.options(runtime_env=runtime_env)


def test_what_cannot_be_provided_is_refused_by_name(shutdown_after, tmp_path):
    refused = {
        "conda": {"conda": "base"},
        "Did you mean 'env_vars'": {"env_var": {"A": "1"}},
        "s3://": {"working_dir": "s3://bucket/code.zip"},
        "missing": {"py_modules": [str(tmp_path / "missing")]},
    }
    for name, runtime_env in refused.items():
        with pytest.raises(ValueError, match=name):
            tinyray.init(runtime_env=runtime_env)
    with open(tmp_path / "sparse", "wb") as file:
        file.truncate(1 << 30)
    with pytest.raises(RuntimeEnvSetupError, match="excludes"):
        tinyray.init(runtime_env={"working_dir": tmp_path})
    assert not tinyray.is_initialized()
    for name, runtime_env in refused.items():
        for work in (echo, Puppet):
            with pytest.raises(ValueError, match=name):
                work.options(runtime_env=runtime_env).remote()
