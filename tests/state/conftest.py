import pytest

import tinyray
from tinyray._dashboard import open_dashboard


@pytest.fixture
def dashboard(cluster):
    """The URL of a dashboard on the test's cluster."""
    with open_dashboard(tinyray.get_runtime_context().gcs_address, 0) as url:
        yield url
