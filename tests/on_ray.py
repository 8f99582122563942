"""Runs the tests that are marked `portable` on real Ray, in a network namespace that has only loopback.

As a program, it starts Ray and then pytest. As a plugin of that pytest, it makes each test a job on that Ray.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ADDRESS = "TINYRAY_TEST_RAY_ADDRESS"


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
    import ray

    # Ray is no descendant of pytest, whose check for leaked processes would count Ray's idle workers.
    with ray.init("local", num_cpus=2, include_dashboard=False, log_to_driver=False) as context:
        command = [sys.executable, "-m", "pytest", "-p", "tests.on_ray", "-m", "portable", *arguments]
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


def pytest_collection_modifyitems(items):
    for item in items:
        if "session" not in item.fixturenames or item.get_closest_marker("tinyray"):
            item.add_marker(pytest.mark.skip("it shapes a cluster of its own, which would not be Ray"))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
