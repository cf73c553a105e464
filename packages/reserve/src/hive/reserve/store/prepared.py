"""Statements that are compiled once and then sent straight to the driver.

Every booking runs six small statements, and SQLAlchemy would spend longer on each than SQLite does.
Column types are bypassed, so a query takes and returns times as numbers.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from hive.reserve.domain.spans import tick


class Prepared:
    """A statement that is compiled on its first use with each kind of database."""

    def __init__(self, statement: sa.ClauseElement) -> None:
        self._statement = statement
        self._compiled: dict[str, tuple[str, dict[str, object]]] = {}

    def run(self, connection: sa.Connection, values: Mapping[str, object]) -> Sequence[Any]:
        """Run the query, and return its rows as plain tuples."""
        sql, constants = self._compile(connection.dialect, values)
        cursor = connection.connection.cursor()
        cursor.execute(sql, {**constants, **values})
        return cursor.fetchall()

    def insert(self, connection: sa.Connection, values: Mapping[str, object]) -> int:
        """Run the insert, and return the new row's id.

        SQLite had no RETURNING before 3.35, and PostgreSQL has no `lastrowid`, so both are handled.
        """
        sql, _ = self._compile(connection.dialect, values)
        cursor = connection.connection.cursor()
        cursor.execute(
            sql, {k: tick(v) if isinstance(v, datetime) else v for k, v in values.items()}
        )
        return int(cursor.fetchall()[0][0] if cursor.description else cursor.lastrowid)

    def _compile(
        self, dialect: sa.Dialect, values: Mapping[str, object]
    ) -> tuple[str, dict[str, object]]:
        if dialect.name not in self._compiled:
            compiled = self._statement.compile(dialect=dialect, column_keys=list(values))
            self._compiled[dialect.name] = str(compiled), dict(compiled.params or {})
        return self._compiled[dialect.name]


class Joined(FunctionElement[str]):
    """An SQL aggregate that joins a column's values into one comma-separated text."""

    type = sa.Text()
    inherit_cache = True


@compiles(Joined, "sqlite")
def _join_in_sqlite(element: Joined, compiler: SQLCompiler, **options: Any) -> str:
    return f"group_concat({compiler.process(element.clauses, **options)})"


@compiles(Joined, "postgresql")
def _join_in_postgresql(element: Joined, compiler: SQLCompiler, **options: Any) -> str:
    return f"array_to_string(array_agg({compiler.process(element.clauses, **options)}), ',')"
