"""The stored values that the homes in tests/formats do not hold."""

from contextlib import closing

import sqlalchemy as sa

from jobyard.model.alert import AlertKey
from jobyard.store import Store
from jobyard.store.schema import upgrades

KEYS = {
    "runs p.job ": AlertKey("runs", "p.job"),
    "runs p.job one": AlertKey("runs", "p.job", "one"),
    "late p.job": AlertKey("late", "p.job"),
    "event 7 abc": AlertKey("event", "7 abc"),
    "problem host/one": AlertKey("host", host="one"),
    "problem config/one": AlertKey("config", host="one"),
    "problem load/one/p/finance": AlertKey("load", "p", "one", "finance"),
    "problem notifier:finance/ops": AlertKey("notifier", "ops", group="finance"),
}


def insert_old(db, name, **values):
    table = sa.Table(name, sa.MetaData(), autoload_with=db)
    blank = {c.name: "[]" if c.type.python_type is str else c.type.python_type() for c in table.c}
    db.execute(table.insert(), blank | values)


def test_packed_keys_become_fields(database):
    with closing(Store(database)) as store:
        with store.write(long_running=True) as tx:
            upgrades.run_migrations(tx.db, "0001")
            for packed, key in KEYS.items():
                latest = '{"event": "host", "message": "", "at": 0}'
                insert_old(
                    tx.db, "alert_memories", matter=packed, notifier="n", latest=latest, signature=packed
                )
                if packed.startswith("problem "):
                    insert_old(tx.db, "problems", key=packed.split()[1], message=packed, group=key.group)
            insert_old(tx.db, "hosts", failures='{"p/finance": "no a/b"}', teardowns='{"q/default": "stuck"}')
        store.migrate("UTC")
        with store.read() as tx:
            assert {state.signature: state.key for state in tx.alerts.states_of("n")} == KEYS
            problems = {problem.message: (problem.key, problem.audience) for problem in tx.cluster.problems()}
            [host] = tx.hosts.all()
    assert problems == {old: (key, key.group) for old, key in KEYS.items() if old.startswith("problem ")}
    assert (host.failures, host.teardowns) == ({("p", "finance"): "no a/b"}, {("q", "default"): "stuck"})
