from tests.no_skips import EXCUSES

TESTS = f"""
import pytest
def test_tool(): pytest.skip("no such tool")
@pytest.mark.skipif(True, reason="no namespace")
def test_namespace(): ...
def test_excused(): pytest.skip({EXCUSES[0]!r})
@pytest.mark.xfail
def test_known(): assert False
"""


def test_in_ci_a_skipped_test_fails(python, tmp_path):
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_whole.py").write_text("import pytest; pytest.importorskip('no_such_package')")
    command = "-m", "pytest", "-p", "tests.no_skips", "--continue-on-collection-errors", tmp_path
    environment = {"TINYRAY_TEST_NO_SKIPS": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    program = python(*command, env=environment)
    assert program.wait() == 1
    assert "1 failed, 1 skipped, 1 xfailed, 2 errors" in program.stdout
