"""A transaction's connection and time, and what earlier transactions have read for it."""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeAlias, TypeVar, cast

import sqlalchemy as sa

from hive.reserve.store.tables.bookings import calendar

T = TypeVar("T")
Row: TypeAlias = "sa.Row[*tuple[Any, ...]]"

LARGEST_ID = 2**31 - 1


@dataclass(frozen=True)
class CacheGeneration:
    """The GPUs and rules as they were between two changes, as far as they have been read."""

    name: str
    values: dict[object, object] = field(default_factory=dict)


@dataclass
class Session:
    connection: sa.Connection
    now: datetime
    edition: CacheGeneration
    _revised: bool = False

    def kept(self, read: Callable[[sa.Connection], T]) -> T:
        """What `read` gives, which is read only once for each edition."""
        if read not in self.edition.values:
            self.edition.values[read] = read(self.connection)
        return cast(T, self.edition.values[read])

    def revise(self, statement: sa.Executable) -> "sa.CursorResult[*tuple[Any, ...]]":
        """Change something that is kept. Names are random, as a count repeats after a rollback."""
        self.edition = CacheGeneration(secrets.token_hex(8))
        if not self._revised:
            self.connection.execute(calendar.update().values(edition=self.edition.name))
            self._revised = True
        return self.connection.execute(statement)

    def put(self, table: sa.Table, key: Mapping[str, str], values: Mapping[str, object]) -> bool:
        """Update the row that has this key, or else insert it. Return whether it existed."""
        update = table.update().where(*(table.c[name] == part for name, part in key.items()))
        existed = bool(self.revise(update.values(**values)).rowcount)
        if not existed:
            self.revise(table.insert().values(**key, **values))
        return existed
