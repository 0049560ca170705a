"""Helpers for the query classes."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from operator import itemgetter
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

T = TypeVar("T")

# Well under either database's limit on the parameters of a statement.
_MAX_PARAMETERS = 5000

# The placeholder for one batch of `_by_ids`.
IDS: sa.BindParameter[Any] = sa.bindparam("ids", expanding=True)


def select_as(
    record: type[Any], table: sa.Table, **computed: sa.ColumnElement[Any]
) -> sa.Select[*tuple[Any, ...]]:
    """Selects a dataclass's fields, in its order."""
    columns = {**table.c, **{name: value.label(name) for name, value in computed.items()}}
    return sa.select(*(columns[field.name] for field in fields(record)))


def in_batches(items: Iterable[T]) -> Iterator[list[T]]:
    listed = list(items)
    for start in range(0, len(listed), _MAX_PARAMETERS):
        yield listed[start : start + _MAX_PARAMETERS]


def in_groups(column: sa.ColumnElement[Any], groups: Collection[str] | None) -> sa.ColumnElement[bool]:
    """None means every group."""
    return sa.true() if groups is None else column.in_(groups)


def insert(table: sa.Table, dialect: sa.Dialect) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that takes ON CONFLICT."""
    return postgresql.insert(table) if dialect.name == "postgresql" else sqlite.insert(table)


class Bulk:
    """A statement that is run for many rows of plain values.

    It is compiled once and handed straight to the driver: binding each row through SQLAlchemy would
    cost more than the database's own work.
    """

    def __init__(self, build: Callable[[sa.Dialect], sa.Insert | sa.Update], names: Sequence[str]) -> None:
        self._build = build
        self._names = list(names)
        self._compiled: dict[str, tuple[str, Callable[[Sequence[Any]], Any]]] = {}

    @classmethod
    def insert_new(cls, table: sa.Table, names: Sequence[str]) -> "Bulk":
        """Skips the rows that exist already."""
        values: dict[str, Any] = {name: sa.bindparam(name) for name in names}
        return cls(lambda dialect: insert(table, dialect).values(values).on_conflict_do_nothing(), names)

    @classmethod
    def update(cls, table: sa.Table, key: str, names: Sequence[str]) -> "Bulk":
        """Each row holds the new values, and then the key."""
        values: dict[str, Any] = {name: sa.bindparam(name) for name in names}
        statement = sa.update(table).values(values).where(table.c[key] == sa.bindparam("key_"))
        return cls(lambda _: statement, [*names, "key_"])

    def run(self, db: sa.Connection, rows: Iterable[Sequence[Any]]) -> int:
        """Returns how many rows it changed."""
        if db.dialect.name not in self._compiled:
            self._compiled[db.dialect.name] = self._compile(db.dialect)
        sql, arrange = self._compiled[db.dialect.name]
        parameters = list(map(arrange, rows))
        return db.exec_driver_sql(sql, parameters).rowcount if parameters else 0

    def _compile(self, dialect: sa.Dialect) -> tuple[str, Callable[[Sequence[Any]], Any]]:
        compiled: Any = self._build(dialect).compile(dialect=dialect)
        if compiled.positiontup:
            return str(compiled), itemgetter(*map(self._names.index, compiled.positiontup))
        return str(compiled), lambda row: dict(zip(self._names, row, strict=True))


class Queries:
    def __init__(self, db: sa.Connection) -> None:
        self._db = db

    def _all(self, record: Callable[..., T], query: sa.Executable, **parameters: Any) -> list[T]:
        return [record(*row) for row in self._db.execute(query, parameters).all()]

    def _by_ids(self, record: Callable[..., T], query: sa.Executable, ids: Iterable[Any]) -> list[T]:
        return [found for batch in in_batches(ids) for found in self._all(record, query, ids=batch)]

    def _first(self, record: Callable[..., T], query: sa.Executable, **parameters: Any) -> T | None:
        row = self._db.execute(query, parameters).first()
        return None if row is None else record(*row)

    def _delete(self, ids: Iterable[Any], *columns: sa.ColumnClause[Any]) -> None:
        """Deletes from each column's table the rows in which that column is one of `ids`."""
        for batch in in_batches(ids):
            for column in columns:
                assert isinstance(column.table, sa.Table)
                self._db.execute(sa.delete(column.table).where(column.in_(batch)))

    def _delete_by_key(self, table: sa.Table, keys: Iterable[Mapping[str, str]]) -> int:
        """Returns how many rows it deleted."""
        delete = sa.delete(table).where(
            *(column == sa.bindparam(column.name) for column in table.primary_key)
        )
        return self._db.execute(delete, rows).rowcount if (rows := list(keys)) else 0

    def _put(self, table: sa.Table, rows: Sequence[Mapping[str, Any]]) -> None:
        """Inserts the rows, or replaces those that have their keys."""
        if not rows:
            return
        statement = insert(table, self._db.dialect)
        replaced = {name: statement.excluded[name] for name in rows[0] if not table.c[name].primary_key}
        self._db.execute(
            statement.on_conflict_do_update(index_elements=table.primary_key, set_=replaced), rows
        )
