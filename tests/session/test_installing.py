"""`pip`, `uv` and `py_executable` in a `runtime_env`, with wheels that are made here and no index."""

import importlib
import os
import shlex
import subprocess
import sys
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import tinyray
from benchmarks.ports import reserved_port
from tests.support import NEVER, Puppet, error_of, fetch, hold_gil, is_reaped, run, wait_ended
from tinyray._worker.cache import Cache
from tinyray.cluster_utils import Cluster
from tinyray.exceptions import RuntimeEnvSetupError
from tinyray.runtime_env import RuntimeEnv


def make_wheel(folder, name, version, needs=(), says=None):
    info = f"{name}-{version}.dist-info"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    files = {
        f"{name}.py": f"VERSION = {says or version!r}\ndef main(): print(VERSION)\n",
        f"{info}/METADATA": "\n".join([*fields, *(f"Requires-Dist: {need}" for need in needs)]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(path := folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for file, text in files.items():
            archive.writestr(file, text)
    return path


@pytest.fixture(autouse=True)
def wheels(tmp_path, monkeypatch, shutdown_after):
    """The only place that either installer is told of. A node's scratch files go under `tmp_path` too."""
    (folder := tmp_path / "wheels").mkdir()
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    (tmp_path / "uv.toml").write_text(f'no-index = true\nfind-links = ["{folder}"]\n')
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    for name in ("HTTPS_PROXY", "https_proxy"):  # so that not even a bug can reach a public index
        monkeypatch.setenv(name, f"http://127.0.0.1:{reserved_port()}")
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, "127.0.0.1")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    make_wheel(folder, "sample", "1.0")
    make_wheel(folder, "sample", "2.0", needs=["trio"])  # which only the node has
    return folder


@pytest.fixture
def version():
    return lambda name="sample": importlib.import_module(name).VERSION


def environments(tmp_path):
    return list(tmp_path.glob("tinyray-packages-*/environments/*/content"))


def test_two_versions_run_side_by_side_above_the_nodes_packages(wheels, version, tmp_path):
    def look():
        script = subprocess.check_output(["sample"], text=True).strip()
        subprocess.run([sys.executable, "-c", "import sample, trio"], check=True, cwd="/")
        return version(), script, fetch(run.options(num_cpus=0).remote(version))

    make_wheel(wheels, "joblib", "0.1")  # the node has a later one
    tinyray.init(num_cpus=2)
    old = Puppet.options(runtime_env={"uv": ["sample==1.0", "joblib<1"]}).remote()
    new = [Puppet.options(runtime_env={"uv": {"packages": ["sample"]}}).remote() for _ in range(3)]
    assert fetch([actor.run.remote(look) for actor in (old, new[0])]) == [("1.0",) * 3, ("2.0",) * 3]
    assert fetch(old.run.remote(version, "joblib")) == "0.1"
    assert isinstance(error_of(run.remote(version)), ModuleNotFoundError)
    assert len(set(fetch([actor.run.remote(lambda: sys.prefix) for actor in new]))) == 1
    assert len(environments(tmp_path)) == 2
    tinyray.shutdown()
    assert not environments(tmp_path)


@pytest.mark.long
def test_pip_follows_pips_index_settings_and_installs_once_for_many_workers(wheels, version, monkeypatch):
    class Index(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append((self.command, self.path))

    requests = []
    (wheels / "in-house").mkdir()
    make_wheel(wheels / "in-house", "in_house", "3.0")
    monkeypatch.delenv("UV_CONFIG_FILE")
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Index, directory=wheels)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        settings = f"index-url = http://127.0.0.1:{server.server_port}\nextra-index-url =\nfind-links ="
        (wheels / "pip.conf").write_text(f"[install]\n{settings}\n")
        monkeypatch.setenv("PIP_CONFIG_FILE", str(wheels / "pip.conf"))
        tinyray.init(num_cpus=2, runtime_env={"pip": ["in_house"]})
        actors = [Puppet.remote() for _ in range(3)]
        assert fetch([actor.run.remote(version, "in_house") for actor in actors]) == ["3.0"] * 3
        server.shutdown()
    assert requests.count(("GET", "/in-house/")) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_requirements_file_is_read_as_people_write_it(tmp_path, encoding):
    text = (
        "# pinned\r\n\r\n-r base.txt\r\nsample==1.0 \\\r\n  --hash=sha256:00  # why\r\n-f wheels\r\n--pre\r\n"
    )
    (tmp_path / "requirements.txt").write_bytes(text.encode(encoding))
    (tmp_path / "base.txt").write_text("other @ file:///other.whl#sha256=00")
    assert RuntimeEnv(pip=str(tmp_path / "requirements.txt"))["pip"] == {
        "packages": ["other @ file:///other.whl#sha256=00", "sample==1.0   --hash=sha256:00"],
        "pip_install_options": ["-f", str(tmp_path / "wheels"), "--pre"],
        "pip_check": False,
    }


@pytest.mark.long
def test_a_jobs_requirements_may_name_a_wheel_in_its_working_dir(tmp_path, version):
    (code := tmp_path / "code").mkdir()
    wheel = make_wheel(code, "own", "4.0")
    (tmp_path / "requirements.txt").write_text(f"./{wheel.name}\nsample<2\n")
    tinyray.init(num_cpus=1, runtime_env={"working_dir": code, "pip": tmp_path / "requirements.txt"})
    wheel.unlink()
    assert fetch([run.remote(version, "own"), run.remote(version)]) == ["4.0", "1.0"]
    assert fetch(run.options(runtime_env={"uv": ["sample>1"]}).remote(version)) == "2.0"


@pytest.mark.long
@pytest.mark.parametrize(
    "spec",
    [
        {"packages": ["./wheels/sample-1.0-py3-none-any.whl[extra] ; python_version > '3'"]},
        {"packages": ["sample @ file://{folder}/wheels/sample%2D1.0-py3-none-any.whl"]},
        {"packages": ["sample<2"], "uv_pip_install_options": ["--find-links=wheels"]},
        {"packages": ["./project"]},
    ],
)
def test_the_next_job_gets_a_local_package_that_has_changed(wheels, version, tmp_path, monkeypatch, spec):
    (project := tmp_path / "project").mkdir()
    (project / "pyproject.toml").write_text(
        '[project]\nname = "sample"\nversion = "1.0"\n'
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    (project / "backend.py").write_text(
        "import os, shutil\ndef build_wheel(folder, *_, **__):\n    os.makedirs('build', exist_ok=True)\n"
        f"    return os.path.basename(shutil.copy('{wheels}/sample-1.0-py3-none-any.whl', folder))"
    )
    monkeypatch.chdir(tmp_path)
    fields = {"uv": spec | {"packages": [spec["packages"][0].format(folder=tmp_path)]}}
    with Cluster(initialize_head=True) as cluster:
        for count, text in enumerate(["first", "second"], 1):
            make_wheel(wheels, "sample", "1.0", says=text)
            with tinyray.init(cluster.address, runtime_env=fields):
                assert [fetch(Puppet.remote().run.remote(version)) for _ in range(2)] == [text] * 2
            assert len(environments(tmp_path)) == count


@pytest.mark.long
def test_a_failed_install_gives_the_installers_words_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tinyray.init(num_cpus=2)
    failures = {
        "sample==9": "No solution",
        "sample; touch x $(touch x)": "touch",
        "sample --target x": "--hash",
    }
    for package, words in failures.items():
        error = error_of(run.options(runtime_env={"uv": [package]}).remote(int))
        assert isinstance(error, RuntimeEnvSetupError) and words in str(error)
    assert not environments(tmp_path) and not (tmp_path / "x").exists()


@pytest.mark.long
def test_an_overdue_install_is_ended_and_leaves_nothing(tmp_path):
    (source := tmp_path / "slow").mkdir()
    (source / "pyproject.toml").write_text(
        '[project]\nname = "slow"\nversion = "1"\n'
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    (source / "backend.py").write_text(
        f"import os, pathlib, time\npathlib.Path('pid').write_text(str(os.getpid()))\ntime.sleep({NEVER})"
    )
    tinyray.init(num_cpus=2)
    task = run.options(runtime_env={"uv": [str(source)], "config": {"setup_timeout_seconds": 8}})
    for error in map(error_of, [task.remote(int), task.remote(int)]):
        assert isinstance(error, RuntimeEnvSetupError)
        assert "setup_timeout_seconds" in str(error) and "Building slow" in str(error)
    wait_ended(int((source / "pid").read_text()))
    assert not environments(tmp_path)


@pytest.mark.parametrize(
    ("fields", "error", "words"),
    [
        ({"pip": ["--target=/tmp/x"]}, ValueError, "pip_install_options"),
        ({"uv": ["sample\n--index-url=x"]}, ValueError, "not a package"),
        ({"pip": "sample"}, ValueError, "requirements file"),
        ({"pip": [1]}, TypeError, "pip"),
        ({"pip": {"package": ["sample"]}}, ValueError, "Did you mean 'packages'"),
        ({"pip": ["a"], "uv": ["b"]}, ValueError, "not both"),
        ({"py_executable": ["python"]}, TypeError, "py_executable"),
    ],
)
def test_bad_fields_are_refused_at_once(fields, error, words):
    with pytest.raises(error, match=words):
        tinyray.init(runtime_env=fields)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["packages", "another environment", "a wrapper"])
def test_a_worker_in_another_interpreter_obeys_the_same_deadlines(tmp_path, board, kind):
    fields, prefix = {"uv": ["sample"]}, "environments"
    if kind != "packages":
        subprocess.run(
            [sys.executable, "-m", "venv", "--without-pip", prefix := f"{tmp_path}/a b"], check=True
        )
        wrapper = """sh -c '"$@"; exit' sh """ if kind == "a wrapper" else ""
        fields = {"py_executable": f"{wrapper}{shlex.quote(prefix)}/bin/python -X dev"}
    tinyray.init(num_cpus=1)
    actor = Puppet.options(runtime_env=fields).remote(on_exit=lambda: (board.post("exiting"), hold_gil()))
    assert prefix in fetch(actor.run.remote(lambda: sys.prefix))
    stray = fetch(actor.run.remote(lambda: subprocess.Popen(["sleep", str(NEVER)]).pid))
    tinyray.kill(actor, force=False, timeout=NEVER)
    pid = board.wait("exiting")
    tinyray.kill(actor, force=False, timeout=0.1, wait=True)
    assert is_reaped(pid) and is_reaped(stray)


@pytest.mark.long
def test_an_interpreter_that_cannot_run_is_named():
    tinyray.init(num_cpus=1)
    for command, words in {"/no/python": "/no/python", "sh -c 'echo broken >&2; exit 1'": "broken"}.items():
        error = error_of(run.options(runtime_env={"py_executable": command}).remote(int))
        assert isinstance(error, RuntimeEnvSetupError) and words in str(error)


def test_a_node_keeps_what_is_in_use_and_the_eight_latest_others(tmp_path, driver):
    def use(*keys):
        cache = Cache(f"{tmp_path}/scratch", "kind")
        for key in keys:
            cache.get(key, lambda path, key=key: path.write_text(key))
        return sorted(path.read_text() for path in tmp_path.glob("scratch/kind/*/content"))

    def program():
        use("a")
        for key in "bcdefghijkl":
            if (child := os.fork()) == 0:
                os._exit(not use(key))
            os.waitpid(child, 0)
        return use()

    assert driver(program).result() == list("adefghijkl")
