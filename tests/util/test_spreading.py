import joblib
import pytest

import tinyray
from tinyray.util.joblib import RayBackend
from tinyray.util.multiprocessing import Pool


@pytest.mark.tinyray(nodes=[{"num_cpus": 1}, {"num_cpus": 1}])
def test_pools_and_joblib_use_every_node_though_they_take_no_cpu(session):
    def node_id(_):
        return tinyray.get_runtime_context().get_node_id()

    with Pool() as pool:
        assert len(set(pool.map(node_id, range(2)))) == 2
    parallel = joblib.Parallel(-1, backend=RayBackend(), batch_size=1)
    assert len(set(parallel(map(joblib.delayed(node_id), range(8))))) == 2
