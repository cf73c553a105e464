"""One transaction's connection, time and cache, and the helpers that its queries share."""

import functools
import secrets
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeAlias, TypeVar, cast

import sqlalchemy as sa
from pydantic import TypeAdapter
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from hive.reserve.domain.spans import tick
from hive.reserve.store.tables.bookings import calendar

T = TypeVar("T")
Row: TypeAlias = "sa.Row[*tuple[Any, ...]]"

MAX_ID = 2**31 - 1


@dataclass(frozen=True)
class CacheGeneration:
    """The cached GPUs and rules, which are valid until either is next changed."""

    name: str
    values: dict[object, object] = field(default_factory=dict)


@dataclass
class Session:
    """The connection, current time and cache of one transaction."""

    connection: sa.Connection
    now: datetime
    generation: CacheGeneration
    _invalidated: bool = False

    def cached(self, read: Callable[[sa.Connection], T]) -> T:
        """Return the result of `read`, which is called only once for each cache generation."""
        if read not in self.generation.values:
            self.generation.values[read] = read(self.connection)
        return cast(T, self.generation.values[read])

    def execute_and_invalidate(
        self, statement: sa.Executable
    ) -> "sa.CursorResult[*tuple[Any, ...]]":
        """Run a statement that changes cached data, and start a new cache generation.

        A generation's name is random, because a counter would repeat after a rollback.
        """
        self.generation = CacheGeneration(secrets.token_hex(8))
        if not self._invalidated:
            self.connection.execute(calendar.update().values(edition=self.generation.name))
            self._invalidated = True
        return self.connection.execute(statement)

    def put(self, table: sa.Table, key: Mapping[str, str], values: Mapping[str, object]) -> bool:
        """Update the row that has this key, or else insert it. Return whether it existed."""
        update = table.update().where(*(table.c[name] == part for name, part in key.items()))
        existed = bool(self.execute_and_invalidate(update.values(**values)).rowcount)
        if not existed:
            self.execute_and_invalidate(table.insert().values(**key, **values))
        return existed


def pack(value: object) -> bytes:
    """Serialise a dataclass as compressed JSON, leaving out its default values."""
    return zlib.compress(_adapter(cast(Any, type(value))).dump_json(value, exclude_defaults=True))


def unpack(kind: type[T], packed: bytes) -> T:
    """Rebuild a value of this type from the bytes that `pack` returned."""
    return cast(T, _adapter(cast(Any, kind)).validate_json(zlib.decompress(packed)))


def upsert(connection: sa.Connection, table: sa.Table, *, adding: bool = False) -> sa.Executable:
    """Return an insert that overwrites a row with the same key, or with `adding` adds to it."""
    is_sqlite = connection.dialect.name == "sqlite"
    insert = sqlite.insert(table) if is_sqlite else postgresql.insert(table)
    values = {
        column.name: insert.excluded[column.name] + column
        if adding
        else insert.excluded[column.name]
        for column in table.c
        if not column.primary_key
    }
    return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=values)


@functools.cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


class PreparedStatement:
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


class CommaJoin(FunctionElement[str]):
    """An SQL aggregate that joins a column's values into one comma-separated text."""

    type = sa.Text()
    inherit_cache = True


@compiles(CommaJoin, "sqlite")
def _join_in_sqlite(element: CommaJoin, compiler: SQLCompiler, **options: Any) -> str:
    return f"group_concat({compiler.process(element.clauses, **options)})"


@compiles(CommaJoin, "postgresql")
def _join_in_postgresql(element: CommaJoin, compiler: SQLCompiler, **options: Any) -> str:
    return f"array_to_string(array_agg({compiler.process(element.clauses, **options)}), ',')"
