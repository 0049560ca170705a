import sys

import pytest

from tests.workers.harness import FleetHarness

MODES = ["linux", "portable"] if sys.platform == "linux" else ["portable"]


@pytest.fixture(scope="session", params=MODES)
def shared_yard(request, tmp_path_factory):
    yard = FleetHarness(tmp_path_factory.mktemp("home"), portable=request.param == "portable")
    yield yard
    yard.fleet.close()


@pytest.fixture
def yard(shared_yard):
    """One fleet serves most tests, in each mode."""
    yield shared_yard
    shared_yard.reset()


@pytest.fixture(params=MODES)
def portable(request):
    return request.param == "portable"


@pytest.fixture
def new_yard(tmp_path):
    """For tests that close a fleet or break it."""
    made = []

    def make(portable=False, home=None, **options):
        made.append(FleetHarness(home or tmp_path / "home", portable, **options))
        return made[-1]

    yield make
    for yard in made:
        yard.fleet.close()
