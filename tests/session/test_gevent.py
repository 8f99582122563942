import pytest

PATCH = "from gevent import monkey; monkey.patch_all()"


@pytest.mark.parametrize(
    "steps",
    [
        [PATCH, "import tinyray", "tinyray.init()"],
        ["import tinyray", PATCH, "tinyray.put(1)"],
        ["import tinyray", PATCH.replace("()", "(thread=False)"), "tinyray.init(local_mode=True)"],
        ["from tinyray.cluster_utils import Cluster", PATCH, "Cluster(initialize_head=True)"],
        [PATCH, "from tinyray.cluster_utils import Cluster", "Cluster(initialize_head=True)"],
    ],
)
def test_a_patched_process_gets_an_error_that_names_gevent(python, steps):
    program = python("-c", "\n".join(steps))
    assert program.wait() == 1
    assert program.stderr.splitlines()[-1].startswith("RuntimeError: gevent has patched")


def test_a_session_goes_on_when_its_driver_and_workers_are_patched_later(python):
    source = f"""
import gevent, tinyray
tinyray.init(num_cpus=1)
{PATCH}

@tinyray.remote
def size(data):
    {PATCH}
    return len(data)

sizes = [1, 1 << 24]
jobs = [gevent.spawn(lambda n: tinyray.get(size.remote(bytes(n))), n) for n in sizes]
assert [job.get() for job in jobs] == sizes
tinyray.shutdown()
"""
    python("-c", source).succeed()
