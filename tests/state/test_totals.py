import json

import tinyray
from tests.state.looking import read_url, run_once
from tests.support import echo, error_of, fail, fetch, wait_until
from tinyray.util import state


def test_totals_count_the_calls_of_workers_that_have_exited(cluster, dashboard):
    def delegate():
        fetch([echo.remote() for _ in range(1200)])
        error_of(fail.options(max_retries=2, retry_exceptions=True).remote())
        return tinyray.get_runtime_context().get_worker_id()

    worker_id = fetch(run_once.remote(delegate))
    wait_until(lambda: state.get_worker(worker_id) is None)
    shown = json.loads(read_url(dashboard, "/api/state"))
    assert shown["states"]["tasks"] == {"FINISHED": 1201, "FAILED": 1, "RETRIED": 2}
    assert shown["functions"][0] == {"name": "tests.support.echo", "states": {"FINISHED": 1200}}
    assert shown["failures"][0]["worker_pid"]
    assert [task["error"] for task in shown["failures"]] == ["tests.support.UserError: boom"]
