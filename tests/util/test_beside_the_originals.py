from pathlib import Path

import pytest


@pytest.mark.parametrize("kind", ["pool", "executor", pytest.param("joblib", marks=pytest.mark.long)])
def test_ours_behaves_as_what_it_replaces(python, tmp_path_factory, kind):
    script = Path(__file__).with_name("scenarios.py")
    programs = [python(script, kind, ours, tmp_path_factory.mktemp(kind)) for ours in (False, True)]
    theirs, ours = (program.succeed().stdout.splitlines() for program in programs)
    assert len(theirs) > 5
    assert ours == theirs
    assert programs[1].stderr == ""
