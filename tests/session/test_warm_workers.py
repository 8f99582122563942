"""Workers that are forked from a template which has loaded their libraries."""

import os
import random
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy
import pytest

import tinyray
from tests.support import (
    NEVER,
    Puppet,
    descendants,
    error_of,
    fetch,
    freeze,
    hold_gil,
    is_reaped,
    parent_of,
    run,
    wait_ended,
    wait_until,
)
from tinyray._api.libraries import needed_by
from tinyray._objects.serialization import dump_code
from tinyray.cluster_utils import Cluster

pytestmark = pytest.mark.usefixtures("shutdown_after")


def templates(root=None):
    def is_template(pid):
        try:
            return Path(f"/proc/{pid}/comm").read_text() == "tinyray-warm\n"
        except OSError:
            return False

    return set(filter(is_template, descendants(root)))


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Write the module `library`, which notes the process that imports it, and then runs `code`."""

    def write(code=""):
        header = "import os\nPID, SEEN = os.getpid(), dict(os.environ)\n"
        (tmp_path / "library.py").write_text(header + code)
        monkeypatch.syspath_prepend(tmp_path)

    return write


@pytest.fixture
def is_warm():
    return lambda: os.getpid() != __import__("library").PID


@pytest.fixture
def numerical():
    """An actor class that needs numpy, and was given it if it is there before the class first runs."""

    @tinyray.remote
    class Numerical:
        def __init__(self):
            self.was_warm = "numpy" in sys.modules

        def look(self):
            import numpy.random

            return self.was_warm, numpy.random.random(), random.random()

    assert numpy.random
    return Numerical


def test_workers_that_need_numpy_share_one_import_and_draw_their_own_numbers(numerical):
    tinyray.init(num_cpus=2)
    actors = [numerical.remote() for _ in range(3)]
    warm, *draws = zip(*fetch([actor.look.remote() for actor in actors]), strict=True)
    assert all(warm) and [len(set(numbers)) for numbers in draws] == [3, 3]
    task = tinyray.remote(max_calls=1)(lambda: ("numpy" in sys.modules, os.getpid()))
    warm, pids = zip(*fetch([task.remote() for _ in range(3)]), strict=True)
    assert all(warm) and len(set(pids)) == 3 and len(templates()) == 1


def test_work_that_needs_no_library_gets_none_though_the_driver_has_it():
    tinyray.init(num_cpus=1)

    def has_it():
        return any(name.startswith("nump") for name in sys.modules)

    assert not any(fetch([tinyray.remote(has_it).remote(), Puppet.remote().run.remote(has_it)]))
    assert not templates()


@pytest.mark.parametrize(
    ("job", "options"),
    [
        ({"warm_imports": False}, {}),
        ({"num_gpus": 1}, {"num_gpus": 1}),
        ({}, {"runtime_env": {"worker_process_setup_hook": "os.getpid"}}),
        ({}, {"runtime_env": {"env_vars": {"PYTHONHASHSEED": "1"}}}),
    ],
)
def test_some_work_gets_a_process_that_has_loaded_nothing(numerical, monkeypatch, job, options):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    tinyray.init(num_cpus=1, **job)
    assert not fetch(numerical.options(**options).remote().look.remote())[0]
    assert not templates()


def test_libraries_are_found_through_the_users_modules_which_are_never_loaded_ahead(library):
    library("import numpy\ndef work(): ...")
    try:
        assert needed_by(dump_code(__import__("library").work)) == ("numpy",)
    finally:
        del sys.modules["library"]
    assert needed_by(dump_code(lambda: "a sentence about numpy")) == ()


def test_a_library_loads_under_its_workers_thread_limit_and_variables(library, is_warm, monkeypatch):
    def seen():
        return is_warm(), *map(__import__("library").SEEN.get, ("OMP_NUM_THREADS", "MODE")), os.getenv("MODE")

    library()
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("MODE", "a")
    tinyray.init(num_cpus=2, warm_imports=["library"])
    assert fetch(run.remote(seen)) == (True, "1", "a", "a")
    assert fetch(run.options(num_cpus=2).remote(seen)) == (True, "2", "a", "a")
    longer = {"env_vars": {"MODE": "${MODE}b"}}
    assert fetch(run.options(runtime_env=longer).remote(seen)) == (True, "1", "ab", "ab")


def test_a_named_librarys_generator_is_reseeded_unless_it_was_given_a_seed(library, is_warm):
    def draw():
        module = __import__("library")
        return is_warm(), module.free.random(), module.fixed.random()

    library("from numpy.random import default_rng\nfree, fixed = default_rng(), default_rng(7)")
    tinyray.init(num_cpus=2, warm_imports=["library"])
    warm, free, fixed = zip(*fetch([Puppet.remote().run.remote(draw) for _ in range(2)]), strict=True)
    assert all(warm) and len(set(free)) == 2 and set(fixed) == {numpy.random.default_rng(7).random()}


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (
            f"import threading, time; threading.Thread(target=time.sleep, args=[{NEVER}]).start()",
            "started a thread",
        ),
        (f"import subprocess; child = subprocess.Popen(['sleep', '{NEVER}'])", "started a process"),
        ("file = open(__file__)", "library.py open"),
        ("import random; numbers = random.Random()", "random.Random"),
        ("if 'warm' in open('/proc/self/comm').read(): os.abort()", "ended during the imports"),
        ("if 'warm' in open('/proc/self/comm').read(): import missing", "No module named 'missing'"),
    ],
)
def test_what_is_not_safe_to_fork_falls_back_to_plain_workers(library, is_warm, caplog, code, reason):
    library(code)
    tinyray.init(num_cpus=2, warm_imports=["library"])
    for _ in range(2):
        assert fetch(Puppet.remote().run.remote(is_warm)) is False
    assert wait_until(lambda: caplog.text).count(reason) == 1
    assert not templates()


@pytest.mark.long
def test_an_uploaded_copy_of_a_library_comes_before_the_templates(library, tmp_path):
    library()
    (code := tmp_path / "code").mkdir()
    (code / "library.py").write_text("PID = 'uploaded'")
    tinyray.init(num_cpus=1, warm_imports=["library"], runtime_env={"working_dir": code})
    assert fetch(run.remote(lambda: __import__("library").PID)) == "uploaded"


def test_a_warm_worker_is_killed_with_its_strays_and_owes_its_template_nothing(library, is_warm, board):
    library()
    tinyray.init(num_cpus=1, warm_imports=["library"])
    victim, bystander, crasher = (Puppet.remote() for _ in range(3))
    assert all(fetch([actor.run.remote(is_warm) for actor in (victim, bystander, crasher)]))
    stray = fetch(victim.run.remote(lambda: subprocess.Popen(["setsid", "sleep", str(NEVER)]).pid))
    victim.run.remote(lambda: (board.post("busy"), hold_gil()))
    pid = board.wait("busy")
    (template,) = templates()
    freeze(template)
    tinyray.kill(victim, force=False, timeout=0.1, wait=True)
    assert is_reaped(pid) and is_reaped(stray)
    assert error_of(crasher.run.remote(os._exit, 7)).death.exit_code == 7

    os.kill(template, signal.SIGKILL)
    assert fetch(bystander.run.remote(is_warm))
    wait_until(lambda: fetch(Puppet.remote().run.remote(is_warm)))


@pytest.mark.long
def test_work_that_waits_for_a_template_outlives_it_and_a_job_need_not_wait(library, is_warm, board):
    note = f"open({str(board._folder / 'loading')!r}, 'a').write(f'{{PID}}\\n')"
    library(f"if 'warm' in open('/proc/self/comm').read(): {note}; __import__('time').sleep({NEVER})")
    with Cluster(initialize_head=True) as cluster:
        with tinyray.init(cluster.address, warm_imports=["library"]):
            ref = run.remote(is_warm)
            os.kill(board.wait("loading"), signal.SIGKILL)
            assert fetch(ref) is False
        with tinyray.init(cluster.address, warm_imports=["library"]):
            run.remote(is_warm)
            template = board.wait("loading", 2)
        assert is_reaped(template)


@pytest.mark.long
@pytest.mark.parametrize("victim", ["driver", "spawner"])
def test_sigkill_leaves_neither_a_template_nor_its_workers(driver, board, victim):
    def program():
        tinyray.init(num_cpus=1, warm_imports=["decimal"])
        actor = Puppet.remote()
        actor.run.remote(board.hang, "worker")
        board.hang("driver")

    program = driver(program)
    worker = board.wait("worker")
    processes = descendants(program.pid)
    assert templates(program.pid)
    os.kill(program.pid if victim == "driver" else parent_of(worker), signal.SIGKILL)
    wait_ended(*processes)


@pytest.mark.parametrize(("value", "error"), [("numpy", TypeError), (["scikit-learn"], ValueError)])
def test_bad_warm_imports_are_refused(value, error):
    with pytest.raises(error, match="warm_imports"):
        tinyray.init(warm_imports=value)


@pytest.mark.long
def test_a_warm_worker_that_solves_on_four_threads_does_not_deadlock(library, is_warm):
    def solve():
        import scipy.linalg

        return is_warm(), scipy.linalg.lu_factor(numpy.eye(216))[0].trace()

    library(
        "import scipy.linalg, threadpoolctl; threadpoolctl.threadpool_limits(4)"
    )  # on any number of cores
    tinyray.init(num_cpus=1, warm_imports=["library"])
    assert tinyray.get(run.remote(solve), timeout=60) == (True, 216)


@pytest.mark.long
@pytest.mark.parametrize("cpus", [1, 2])
@pytest.mark.parametrize("name", ["pandas", "pyarrow", "scipy", "sklearn", "torch"])
def test_each_default_library_works_in_warm_workers(driver, name, cpus):
    if name == "torch" and not find_spec(name):
        pytest.skip("torch is too large to be among the test dependencies")

    def pandas():
        import pandas

        return int(pandas.DataFrame({"a": range(10**6)}).sample(1)["a"].sum())

    def pyarrow():
        import pyarrow.compute

        table = pyarrow.table({"key": [0] * 10**5, "value": pyarrow.compute.random(10**5)})
        return table.group_by("key").aggregate([("value", "sum")])["value_sum"][0].as_py()

    def scipy():
        import scipy.linalg
        import scipy.stats

        return float(scipy.linalg.inv(scipy.stats.norm.rvs(size=(400, 400))).sum())

    def sklearn():
        import sklearn.cluster
        import sklearn.datasets

        return float(sklearn.cluster.KMeans(3).fit(sklearn.datasets.make_blobs(2000)[0]).inertia_)

    def torch():
        import torch

        assert torch.get_num_threads() == min(cpus, len(os.sched_getaffinity(0)))
        return float((torch.rand(300, 300) @ torch.rand(300, 300)).sum())

    work = locals()[name]

    def program():
        os.environ.pop("OMP_NUM_THREADS", None)
        for module in [module for module in work.__code__.co_names if module.startswith(name)]:
            __import__(module)
        tinyray.init(num_cpus=2)
        task = tinyray.remote(max_calls=1, num_cpus=cpus)(lambda: (name in sys.modules, work()))
        return tinyray.get([task.remote() for _ in range(3)], timeout=25)

    warm, results = zip(*driver(program).result(), strict=True)
    assert all(warm) and len(set(results)) == 3
