from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from jobyard.model.errors import Refused
from jobyard.store import Store
from jobyard.store.schema import core_tables


def test_the_migrations_build_the_tables_that_the_queries_expect(store):
    with store.read() as tx:
        assert compare_metadata(MigrationContext.configure(tx.db), core_tables.metadata) == []


def test_a_newer_database_is_refused_untouched(store):
    with store.write() as tx:
        tx.db.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Refused, match="newer than this program"):
        store.migrate("UTC")
    with store.read() as tx:
        assert tx.db.exec_driver_sql("SELECT version_num FROM alembic_version").scalar() == "9999"


def test_hosts_that_start_together_migrate_once(database):
    def start(zone):
        store = Store(database)
        store.migrate(zone)
        with store.read() as tx:
            chosen = tx.cluster.get().timezone
        store.close()
        return chosen

    with ThreadPoolExecutor() as pool:
        assert len(set(pool.map(start, ["UTC", "Europe/Berlin", "Asia/Tokyo"]))) == 1


def test_another_programs_database_is_left_alone(database):
    store = Store(database)
    with store.write() as tx:
        tx.db.exec_driver_sql("CREATE TABLE users (id INTEGER)")
    with pytest.raises(Refused, match=r"another program's tables \(users\)"):
        store.migrate("UTC")
    with store.read() as tx:
        assert sa.inspect(tx.db).get_table_names() == ["users"]
    store.close()
