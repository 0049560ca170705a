import tracemalloc
from contextlib import closing

import pytest
import sqlalchemy as sa

from jobyard.model.errors import Conflict, Refused
from jobyard.store import Store
from jobyard.store.database_copy import copying, snapshot
from jobyard.store.schema.core_tables import Json, TupleKeyedJson, archive_chunks, audit, metadata

AWKWARD = 'tab\t line\n \\N \\. "é" \U0001f600 %s'


def sample(column, number):
    if column.nullable and number == 2:
        return None
    if isinstance(column.type, TupleKeyedJson):
        return {("plugin", "group"): AWKWARD}
    if isinstance(column.type, Json):
        return {"text": AWKWARD, "nul": "\0", "number": number}
    samples = {
        str: f"{number}{AWKWARD}",
        bytes: bytes(range(256)),
        bool: number == 1,
        float: number / 3,
        int: number,
    }
    return samples[column.type.python_type]


def fill(store):
    with store.write() as tx:
        for table in metadata.sorted_tables:
            tx.db.execute(sa.delete(table))
            tx.db.execute(
                sa.insert(table), [{c.name: sample(c, n) for c in table.columns} for n in (1, 2, 7)]
            )


def contents(store):
    with store.read() as tx:
        return {t.name: sorted(map(repr, tx.db.execute(sa.select(t)))) for t in metadata.sorted_tables}


def table_names(store):
    with store.read() as tx:
        return sa.inspect(tx.db).get_table_names()


@pytest.fixture
def target(postgres):
    with closing(Store(postgres.new_database())) as store:
        yield store


def test_every_value_of_every_table_arrives_and_ids_go_on(store, target):
    fill(store)
    with copying(store, target):
        pass
    assert contents(target) == contents(store)
    assert len(contents(target)["deliveries"]) == 3
    with target.write() as tx:
        entry = {c.name: sample(c, 1) for c in audit.columns if c.name != "id"}
        assert tx.db.scalar(sa.insert(audit).values(entry).returning(audit.c.id)) == 8


def test_a_snapshot_leaves_out_what_is_uncommitted_and_does_not_wait_for_it(store, tmp_path):
    fill(store)
    before = contents(store)
    with store.write(long_running=True) as tx:
        tx.db.execute(sa.delete(audit))
        snapshot(store, tmp_path / "snapshot")
    with closing(Store(tmp_path / "snapshot")) as copy:
        assert contents(copy) == before


def test_a_failure_at_the_end_leaves_the_target_empty(store, target):
    with pytest.raises(KeyboardInterrupt), copying(store, target):
        raise KeyboardInterrupt
    assert table_names(target) == []


def test_a_target_with_any_table_is_refused(store, target):
    with target.write() as tx:
        tx.db.exec_driver_sql("CREATE TABLE invoices (id int)")
    with pytest.raises(Conflict, match=r"not empty .*invoices"), copying(store, target):
        pass
    assert table_names(target) == ["invoices"]


def test_a_database_that_no_host_has_used_is_not_taken_for_an_empty_one(database, tmp_path):
    with closing(Store(database)) as unused, pytest.raises(Refused, match="no host has used"):
        snapshot(unused, tmp_path / "snapshot")


def test_memory_does_not_grow_with_the_database(store, target):
    with store.write(long_running=True) as tx:
        for position in range(40):
            tx.plugins.put_chunk("digest", position, bytes(2**20), 0)
    tracemalloc.start()
    try:
        with copying(store, target) as tx:
            assert tx.db.scalar(sa.select(sa.func.count()).select_from(archive_chunks)) == 40
        assert tracemalloc.get_traced_memory()[1] < 30 * 2**20
    finally:
        tracemalloc.stop()
