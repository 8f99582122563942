"""`tinyray_module` and `tinyray_session`, in a user's own pytest."""

from tests.testing.test_plugin import run_pytest

CONFTEST = """
import logging, pytest, tinyray

@tinyray.remote
class Model:
    calls = 0

    def predict(self):
        self.calls += 1
        logging.getLogger("model").warning("call %d", self.calls)
        return self.calls

@pytest.fixture(scope="session")
def model(tinyray_session):
    yield (model := Model.remote())
    print("calls in all:", tinyray.get(model.predict.remote()))

@pytest.fixture(scope="module")
def own_model(tinyray_module):
    yield (model := Model.remote())
    print("calls in the module:", tinyray.get(model.predict.remote()))
"""

MODULES = {
    "test_a": """
def test_a_rule_ends_with_its_test(model, tinyray_session):
    assert tinyray.get(model.predict.remote()) == 1
    tinyray_session.faults.hold("Model.predict")

def test_a_cluster_of_its_own(tinyray_cluster):
    assert tinyray.get_runtime_context().gcs_address == tinyray_cluster.address

def test_an_init_of_its_own():
    assert not tinyray.is_initialized()
    tinyray.init(local_mode=True)
""",
    "test_b": """
pytestmark = pytest.mark.tinyray(nodes=[{"num_cpus": 3}])

@pytest.mark.parametrize("calls", [1, 2])
def test_the_modules_actor(own_model, calls):
    assert tinyray.get(own_model.predict.remote()) == calls
    assert tinyray.cluster_resources()["CPU"] == 3

@pytest.mark.tinyray(strict=True)
def test_a_mark_on_one_test(own_model): ...

def test_two_clusters(own_model, tinyray_cluster): ...

def test_the_last_does_without(tinyray_cluster): ...
""",
    "test_c": """
def answer():
    return 42

def test_the_sessions_actor(model, caplog):
    assert tinyray.get(model.predict.remote(), timeout=15) == 2
    assert caplog.messages == ["call 2"]
    assert tinyray.get(tinyray.remote(lambda: answer()).remote()) == 42

def test_fails_with_a_story(model, tinyray_session):
    tinyray_session.faults.delay("Model.predict", seconds=0)
    assert not tinyray.get(model.predict.remote())
""",
    "test_d": """
def test_both_scopes(own_model): ...

def test_the_other_scope(model): ...
""",
}


def test_tests_share_actors_and_the_others_keep_their_own_clusters(tmp_path):
    (tmp_path / "conftest.py").write_text(CONFTEST)
    for name, text in MODULES.items():
        (tmp_path / f"{name}.py").write_text("import pytest, tinyray\n" + text)
    output = run_pytest(tmp_path, "--import-mode=importlib", "-s", "--tb=short", code=1)
    assert "1 failed, 8 passed, 3 errors" in output, output
    assert "calls in the module: 3" in output and "calls in all: 4" in output

    def report_of(test):
        return output.partition(f" {test} _")[2].partition("\n__")[0]

    assert "cannot shape tinyray_module from here" in report_of("test_a_mark_on_one_test")
    assert "use one tinyray fixture in a test" in report_of("test_two_clusters")
    assert "not both" in report_of("test_both_scopes")
    assert "delay Model.predict request" in report_of("test_fails_with_a_story")
