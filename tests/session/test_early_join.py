import contextlib
from concurrent.futures import ThreadPoolExecutor, wait

import tinyray
from tests.support import LARGE, PATIENCE
from tinyray._model.settings import Settings
from tinyray._node.embedded import EmbeddedCluster


def test_a_driver_waits_for_the_node_of_a_head_that_has_only_just_begun_to_listen(_tinyray_run):
    with (
        contextlib.closing(EmbeddedCluster(_tinyray_run.tree, Settings())) as head,
        ThreadPoolExecutor() as pool,
    ):
        joining = pool.submit(tinyray.init, head.address)
        assert not wait([joining], timeout=0.2).done
        node_id = head.add_node({}, LARGE)
        with joining.result(PATIENCE) as session:
            assert session["node_id"] == node_id
