import pytest

from jobyard.store import Store
from tests.support.postgres import Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


class FakeClock:
    """Stands still at the start of 2027, until it is set."""

    now = 1_798_761_600_000_000

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += round(seconds * 1_000_000)


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    """Where a new, empty database is: once of each kind."""
    if request.param == "sqlite":
        return tmp_path / "jobyard.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def store(database, clock, monkeypatch):
    """A real store of each kind, whose time is `clock`'s."""
    store = Store(database, clock)
    begin_write = store._backend.begin_write
    monkeypatch.setattr(store._backend, "begin_write", lambda db, **how: begin_write(db, **how) and None)
    store.migrate("UTC")
    yield store
    store.close()
