"""Runs the tests that are marked `portable` on real Ray, in a network namespace that has only loopback.

As a program, it starts Ray and then pytest. As a plugin of that pytest, it makes each test a job on that Ray.
"""

import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ADDRESS = "TINYRAY_TEST_RAY_ADDRESS"
ONLY_ON_RAY = "ray_engine.py"
QUICK_STRIDE = 7


def main(arguments):
    from benchmarks.isolation import leave_network

    if problem := leave_network():
        return f"Ray probes outside addresses, so it only runs in a network namespace of its own: {problem}"
    os.environ.update(
        RAY_USAGE_STATS_ENABLED="0",
        RAY_AUTH_MODE="disabled",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_worker_niceness="0",  # at Ray's own 15, workers starve on a busy machine
        PYTHONPATH=str(Path(__file__).resolve().parent.parent),
    )
    # A shell's background job ignores SIGINT. Ray's workers would inherit that, and ignore every cancel.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    import ray

    # Ray is no descendant of pytest, whose check for leaked processes would count Ray's idle workers.
    with ray.init("local", num_cpus=2, include_dashboard=False, log_to_driver=False) as context:
        command = [sys.executable, "-m", "pytest", "-p", "tests.on_ray", "-m", "portable"]
        command += ["-o", f"python_files=test_*.py {ONLY_ON_RAY}", *arguments]
        code = subprocess.call(command, env={**os.environ, ADDRESS: context.address_info["gcs_address"]})
        if code:  # Ray ends a driver whose checks fail, and tells only its log
            print(f"\npytest exited with {code}. Ray's logs are under {context.address_info['session_dir']}")
        return code


class JobOnRay:
    @pytest.fixture
    def tinyray_cluster(self, request):
        import tinyray
        from tests.support import free, wait_until
        from tinyray.testing._pytest import _pickled_by_value

        with _pickled_by_value(request.node), tinyray.init(os.environ[ADDRESS], engine="ray"):
            wait_until(lambda: free("CPU") == 2)  # the last job's workers end in their own time
            yield


def pytest_configure(config):
    config.pluginmanager.register(JobOnRay())  # late, so that its fixture takes the place of tinyray's


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help=f"of each file, one test in {QUICK_STRIDE}")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """A test that shapes a cluster of its own would not be on Ray."""
    kept = [
        item for item in items if "session" in item.fixturenames and not item.get_closest_marker("tinyray")
    ]
    if config.option.quick:
        files = [(path, list(tests)) for path, tests in itertools.groupby(kept, lambda item: item.path)]
        kept = [
            item
            for path, tests in files
            for item in tests[:: 1 if path.name == ONLY_ON_RAY else QUICK_STRIDE]
        ]
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = kept


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
