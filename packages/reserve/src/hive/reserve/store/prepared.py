"""Statements that go straight to the driver.

Every booking runs six small ones, on each of which SQLAlchemy would spend longer than SQLite does.
A query's times go in and come out as numbers.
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
    def __init__(self, statement: sa.ClauseElement) -> None:
        self._statement = statement
        self._compiled: dict[str, tuple[str, dict[str, object]]] = {}

    def run(self, connection: sa.Connection, values: Mapping[str, object]) -> Sequence[Any]:
        """The rows that it gives, as plain tuples."""
        sql, constants = self._compile(connection.dialect, values)
        cursor = connection.connection.cursor()
        cursor.execute(sql, {**constants, **values})
        return cursor.fetchall()

    def insert(self, connection: sa.Connection, values: Mapping[str, object]) -> int:
        """The new row's id. SQLite had no RETURNING before 3.35, and PostgreSQL has only that."""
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
    """The aggregate of a column's values as one text, with commas between them."""

    type = sa.Text()
    inherit_cache = True


@compiles(Joined, "sqlite")
def _join_in_sqlite(element: Joined, compiler: SQLCompiler, **options: Any) -> str:
    return f"group_concat({compiler.process(element.clauses, **options)})"


@compiles(Joined, "postgresql")
def _join_in_postgresql(element: Joined, compiler: SQLCompiler, **options: Any) -> str:
    return f"array_to_string(array_agg({compiler.process(element.clauses, **options)}), ',')"
