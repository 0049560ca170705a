"""Statements that are compiled once and handed straight to the driver.

The engine runs these in every pass. SQLAlchemy's work for each would cost ten times as much as SQLite's.
"""

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

# The placeholder for a list of ids.
IDS: sa.BindParameter[Any] = sa.bindparam("ids", expanding=True)
_MAX_PREPARED_IDS = 8  # each number of them is another statement
_ID_NAMES = [f"ids_{n + 1}" for n in range(_MAX_PREPARED_IDS)]


def insert(table: sa.Table, dialect: sa.Dialect) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that takes ON CONFLICT."""
    return postgresql.insert(table) if dialect.name == "postgresql" else sqlite.insert(table)


def _sqlite(db: sa.Connection) -> Any:
    """On PostgreSQL a round trip costs more than SQLAlchemy does, and SQLAlchemy notices a dead connection."""
    return db.connection.dbapi_connection if db.dialect.name == "sqlite" else None


class _CompiledQuery(NamedTuple):
    sql: str
    names: Sequence[str]
    defaults: dict[str, Any]
    converters: list[tuple[int, Callable[[Any], Any]]]  # by column


class Prepared:
    """A query whose parameters are plain values."""

    def __init__(self, query: sa.Select[*tuple[Any, ...]] | sa.CompoundSelect[*tuple[Any, ...]]) -> None:
        self._query = query
        self._compiled: dict[int, _CompiledQuery] = {}  # by the number of ids

    def rows(self, db: sa.Connection, parameters: dict[str, Any]) -> Sequence[Sequence[Any]]:
        ids = parameters.get("ids", ())
        if len(ids) > _MAX_PREPARED_IDS or (driver := _sqlite(db)) is None:
            return db.execute(self._query, parameters).all()
        if len(ids) not in self._compiled:
            self._compiled[len(ids)] = self._compile(db.dialect, parameters)
        sql, names, defaults, converters = self._compiled[len(ids)]
        values = defaults | parameters
        values.update(zip(_ID_NAMES, ids, strict=False))
        rows: list[Any] = driver.execute(sql, [*map(values.__getitem__, names)]).fetchall()
        for index, row in enumerate(rows) if converters else ():
            rows[index] = converted = list(row)
            for column, convert in converters:
                converted[column] = convert(row[column])
        return rows

    def _compile(self, dialect: sa.Dialect, parameters: dict[str, Any]) -> _CompiledQuery:
        compiled: Any = self._query.compile(dialect=dialect)
        state = compiled.construct_expanded_state(parameters)
        types = (column.type.dialect_impl(dialect) for column in self._query.selected_columns)
        converters = enumerate(kind.result_processor(dialect, None) for kind in types)
        defaults = {name: value for name, value in state.parameters.items() if name not in parameters}
        return _CompiledQuery(
            state.statement, state.positiontup, defaults, [(n, f) for n, f in converters if f]
        )


class Bulk:
    """A statement that is run for many rows of plain values."""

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
        if not parameters:
            return 0
        execute = driver.executemany if (driver := _sqlite(db)) else db.exec_driver_sql
        return int(execute(sql, parameters).rowcount)

    def _compile(self, dialect: sa.Dialect) -> tuple[str, Callable[[Sequence[Any]], Any]]:
        compiled: Any = self._build(dialect).compile(dialect=dialect)
        if compiled.positiontup:
            return str(compiled), itemgetter(*map(self._names.index, compiled.positiontup))
        return str(compiled), lambda row: dict(zip(self._names, row, strict=True))
