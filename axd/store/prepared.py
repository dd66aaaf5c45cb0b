"""Runs the statements that every message needs directly on the driver, after SQLAlchemy compiles them once.

Going through `Connection.execute` costs several times SQLite's own work on an indexed row, and a message
takes some eighty statements. A statement that is built for one use still goes through SQLAlchemy.
"""

import functools
import re
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Boolean, ColumnElement, Delete, Insert, Select, Update, bindparam, column, func, select
from sqlalchemy.dialects import sqlite
from sqlalchemy.types import TypeEngine

from axd.store.json_column import Json, as_json
from axd.store.writer import Transaction

Query = Select[*tuple[Any, ...]]

_AMONG = re.compile(r"\(SELECT value\s+FROM json_each\(:(\w+)\)\)")

# The driver binds these as they are, but only after a search for an adapter that costs more than the binding.
sqlite3.register_adapter(bool, int)
sqlite3.register_adapter(bytes, bytes)
sqlite3.register_adapter(type(None), {None: None}.get)


def among(subject: ColumnElement[Any], name: str) -> ColumnElement[bool]:
    """Build an `IN` test whose SQL is the same for a list of any length. The list is bound as JSON."""
    return subject.in_(select(column("value")).select_from(func.json_each(bindparam(name))))


def distinct(tx: Transaction, indexed: ColumnElement[str], *conditions: ColumnElement[bool]) -> list[str]:
    """Return the column's values in order, with one seek for each. `SELECT DISTINCT` may read every row."""
    following, values = select(func.min(indexed)).where(indexed > bindparam("last"), *conditions), [""]
    while value := tx.db.scalar(following, {"last": values[-1]}):
        values.append(value)
    return values[1:]


class _Compiled(NamedTuple):
    sql: str
    sql_for_one: str
    """This serves if each list has one item, and spares SQLite a temporary table for each."""
    lists: tuple[str, ...]
    constants: dict[str, Any]
    converters: list[tuple[int, Callable[[Any], Any]]]


class Prepared:
    def __init__(self, query: Query | Insert | Update) -> None:
        self._query = query

    @functools.cached_property
    def _compiled(self) -> _Compiled:
        """Compile the statement at its first use, so that the daemon starts quickly."""
        dialect = sqlite.dialect(paramstyle="named")
        compiled = self._query.compile(dialect=dialect)
        constants = {name: one.value for one, name in compiled.bind_names.items() if not one.required}
        kinds = [one.type for one in self._query.exported_columns]
        converters = [(at, one) for at, kind in enumerate(kinds) if (one := _converter(kind))]
        sql = str(compiled)
        assert sql.count("IN (SELECT value") == len(_AMONG.findall(sql)), "`among` is rendered otherwise"
        lists = tuple(dict.fromkeys(_AMONG.findall(sql)))
        return _Compiled(sql, _AMONG.sub(r"(:\1)", sql), lists, constants, converters)

    def rows(self, tx: Transaction, **values: Any) -> list[list[Any]]:
        """Run the statement. The values that `among` names are sequences. Others are bound as they are."""
        sql, sql_for_one, lists, constants, converters = self._compiled
        is_one = True
        for name in lists:
            is_one &= len(values[name]) == 1
        for name in lists:
            values[name] = values[name][0] if is_one else as_json(values[name])
        rows = list(map(list, tx.driver.execute(sql_for_one if is_one else sql, constants | values)))
        for row in rows:
            for index, convert in converters:
                if row[index] is not None:
                    row[index] = convert(row[index])
        return rows


def _converter(kind: TypeEngine[Any]) -> Callable[[Any], Any] | None:
    if isinstance(kind, Json):
        return kind.parse
    return bool if isinstance(kind, Boolean) else None


def select_rows(tx: Transaction, query: Prepared | Query, **values: object) -> Iterable[Sequence[Any]]:
    return query.rows(tx, **values) if isinstance(query, Prepared) else tx.db.execute(query, values)


class Bulk:
    """Runs one write for many rows.

    A row has the values of `columns`, in the table's order, and then those of the WHERE clause.
    """

    def __init__(self, statement: Insert | Update | Delete, columns: Sequence[str] = ()) -> None:
        if not isinstance(statement, Delete):
            statement = statement.values({name: bindparam(name) for name in columns})
        compiled = statement.compile(dialect=sqlite.dialect())
        assert list(compiled.positiontup or ())[: len(columns)] == list(columns), "not in the table's order"
        self._sql = str(compiled)

    def run(self, tx: Transaction, rows: Sequence[Sequence[object]]) -> None:
        if rows:
            tx.driver.executemany(self._sql, rows)
