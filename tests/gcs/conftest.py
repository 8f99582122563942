from tests.cluster.conftest import host as host
