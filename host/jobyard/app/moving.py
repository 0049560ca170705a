"""Giving a database to new hosts: a copy in PostgreSQL, or a restored backup."""

import json
from contextlib import closing
from dataclasses import dataclass

from jobyard.app.home import Home, read_if_there, write_private
from jobyard.app.lock import exclusive
from jobyard.engine.catalog import Catalog
from jobyard.engine.membership import lost_runs
from jobyard.engine.results import Results
from jobyard.model.errors import Refused
from jobyard.model.records import HostState
from jobyard.schedules import local_zone_name
from jobyard.store import Store, Tx
from jobyard.store.copying import copying

_NOTE_OF_COPY = "copied.json"


@dataclass(frozen=True)
class Copied:
    database: str  # its name, without a password
    plugins: int
    jobs: int
    has_secrets: bool


def copy_database(home: Home, url: str) -> Copied:
    """The SQLite file stays where it is."""
    with closing(Store(url)) as target, closing(open_sqlite(home)) as source, exclusive(home):
        source.migrate(local_zone_name())
        with copying(source, target) as tx:
            dismiss_hosts(tx)
            has_secrets = tx.cluster.get().key_id is not None
            copied = Copied(target.label, len(tx.plugins.all()), tx.jobs.count_live(), has_secrets)
        write_private(home.state / _NOTE_OF_COPY, json.dumps({"to": target.label, "hosts": _hosts(source)}))
    return copied


def open_sqlite(home: Home) -> Store:
    """Never creates one."""
    if not home.database.is_file():
        raise Refused(f"there is no {home.database}; name the host's folder with --home")
    return Store(home.database)


def require_not_left_behind(home: Home, sqlite: Store) -> None:
    """Refuses a SQLite file that was copied to PostgreSQL, unless a host has run on it since."""
    path = home.state / _NOTE_OF_COPY
    note = json.loads(read_if_there(path) or "{}")
    if note and note["hosts"] == _hosts(sqlite):
        raise Refused(
            f"this home's database was moved to {note['to']}; give that URL in JOBYARD_DATABASE, "
            f"or to back up the old SQLite file, delete {path}"
        )


def dismiss_hosts(tx: Tx) -> None:
    """The hosts that a copy lists never run on it. Their runs are lost, and their names are free."""
    hosts, cluster, catalog = tx.hosts.all(), tx.cluster.get(), Catalog()
    catalog.refresh(tx, cluster)
    Results(tx, cluster, hosts, catalog).record(lost_runs(tx, hosts))
    # `jobyard hosts --forget` clears these, and it needs the host's row.
    mentioned = {
        *tx.cluster.config_files(),
        *(p.key.split("/")[1] for p in tx.cluster.problems() if "/" in p.key),
    }
    for host in hosts:
        if host.name in mentioned:
            tx.hosts.update(host.id, state=HostState.STOPPED.value, lease_until=0, workers=[])
        else:
            tx.hosts.delete(host.name)


def _hosts(store: Store) -> list[str]:
    with store.read() as tx:
        return [host.id for host in tx.hosts.all()]
