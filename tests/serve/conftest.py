import pytest

import tinyray
from tests.cluster.conftest import host as host
from tests.serve import web
from tinyray import serve


@pytest.fixture(scope="module")
def _shared_port():
    with tinyray.init(num_cpus=2):
        yield web.start()


@pytest.fixture
def served(_shared_port):
    """The port of a cluster that the module shares. What a test deploys is deleted after it."""
    yield _shared_port
    for name in serve.status().applications:
        serve.delete(name)
