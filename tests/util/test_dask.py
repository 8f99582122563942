from pathlib import Path

import pytest

NO_NAMESPACE = 77

IN_A_NAMESPACE = f"""
import sys
from benchmarks.isolation import leave_network
if problem := leave_network():
    print(problem)
    sys.exit({NO_NAMESPACE})
import pytest
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", sys.argv[1]]))
"""


@pytest.mark.long
@pytest.mark.timeout(300)
def test_dask_in_a_namespace_of_its_own(python):
    program = python("-c", IN_A_NAMESPACE, Path(__file__).with_name("dask_programs.py"))
    code = program._process.wait(280)
    if code == NO_NAMESPACE:
        pytest.skip(f"no network namespace can be made: {program.stdout}")
    assert code == 0, program.stdout


def test_without_dask_the_error_names_the_extra(python):
    source = "import sys; sys.modules['dask'] = None; import tinyray.util.dask as d; d.enable_dask_on_ray()"
    program = python("-c", source)
    assert program.wait() == 1 and "'.[dask]'" in program.stderr
