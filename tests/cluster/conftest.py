import pytest

from jobyard.access.vault import new_key


@pytest.fixture
def cluster(new_host, postgres):
    """Starts hosts on one database. Each is a name, or a name and more arguments for `serve`."""
    shared = {"JOBYARD_DATABASE": postgres.new_database(), "JOBYARD_SECRET_KEY": new_key()}

    def start(*members, config=None, env=None):
        hosts = []
        for name, *more in map(str.split, members):
            hosts.append(new_host("--name", name, *more, env=shared | (env or {}), config=config).launch())
        return [host.wait_until_ready() for host in hosts]

    start.url = shared["JOBYARD_DATABASE"]
    return start
