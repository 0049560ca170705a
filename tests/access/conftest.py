import pytest

from tests.access.teams import Team, require_confinement
from tests.support.hosts import Host


@pytest.fixture(scope="package")
def admin(tmp_path_factory):
    """One host for all of these tests, each of which makes teams of its own."""
    host = Host(tmp_path_factory.mktemp("access") / "home", env={"CLOUD_KEY": "in-the-hosts-environment"})
    yield host.start()
    host.close()
    print(host.output[-20_000:])


@pytest.fixture
def team(admin):
    require_confinement(admin)
    return Team(admin)
