import pytest

from tests.core.harness import Harness


@pytest.fixture
def harness():
    return Harness()


@pytest.fixture
async def core(harness):
    async with harness.open() as core:
        yield core
