import pytest

from jobyard.model.cluster import Host, HostState
from jobyard.model.errors import JobyardError, Refused
from jobyard.model.timestamps import FOREVER
from jobyard.store import Store
from jobyard.store.schema import upgrades


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://me:swordfish/x@127.0.0.1/db", "percent-encoded"),
        ("postgresql://me:x@swordfish@127.0.0.1/db", "percent-encoded"),
        ("postgresql://me:swordfish%zz@127.0.0.1/db", "percent-encoded"),
        ("mysql://me:swordfish@127.0.0.1/db", "postgresql://"),
        ("me:swordfish@127.0.0.1/db", "postgresql://"),
        ("postgresql://me:swordfish@127.0.0.1:{port}/db", "password authentication failed"),
    ],
)
def test_a_wrong_url_is_refused_without_its_password(postgres, url, cause):
    with pytest.raises(JobyardError, match=cause) as refusal:
        Store(url.format(port=postgres.port)).migrate("UTC")
    assert "swordfish" not in str(refusal.value)


def test_a_migration_is_refused_while_an_older_host_holds_a_lease(postgres, monkeypatch):
    store = Store(postgres.new_database())
    store.migrate("UTC")
    with store.write() as tx:
        tx.hosts.put(Host("old", "id", "home", HostState.LIVE, [], 1, "", "0", "", 0, 0, lease_until=FOREVER))
    monkeypatch.setattr(upgrades, "REVISIONS", [*upgrades.REVISIONS, "next"])
    with pytest.raises(Refused, match=r"older hosts still run \(old\)"):
        store.migrate("UTC")
    store.close()
