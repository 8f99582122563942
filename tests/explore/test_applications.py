"""Each planted bug is found and replayed, and no fixed twin raises an alarm."""

import functools

import pytest

from tests.explore.applications import APPLICATIONS
from tinyray.testing import ScheduleFailure, explore

pytestmark = pytest.mark.parametrize("name", APPLICATIONS)


def find(name, seed):
    scenario, crashes, symptom = APPLICATIONS[name]
    with pytest.raises(ScheduleFailure, match=symptom) as found:
        explore(functools.partial(scenario, False), runs=500, seed=seed, crashes=crashes)
    return found.value


def check_fix(name, runs):
    scenario, crashes, _ = APPLICATIONS[name]
    explore(functools.partial(scenario, True), runs=runs, seed=runs, crashes=crashes)


def test_the_bug_is_found_and_replayed_and_its_fix_passes(name):
    failure = find(name, 0)
    assert find(name, failure.seed).trace == failure.trace
    check_fix(name, 10)


@pytest.mark.long
@pytest.mark.timeout(900)
def test_the_bug_is_found_from_any_seed(name):
    for seed in range(1, 21):
        failure = find(name, seed)
        assert find(name, failure.seed).trace == failure.trace


@pytest.mark.long
@pytest.mark.timeout(900)
def test_the_fix_passes_many_runs(name):
    check_fix(name, 2000)
