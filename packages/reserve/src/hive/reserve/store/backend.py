"""What differs between SQLite and PostgreSQL."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Protocol

import sqlalchemy as sa

from hive.core import HiveError


class DatabaseError(HiveError):
    """The database failed or did not answer, so the same call may work later."""


class Stamp(NamedTuple):
    """What every transaction reads first."""

    revision: str
    edition: str
    now: datetime


@dataclass(frozen=True)
class Timeouts:
    """The time limits of a database, in seconds. They all follow from the limit of one call."""

    call_s: float

    @property
    def connect_s(self) -> float:
        return self.call_s / 4

    @property
    def lock_s(self) -> float:
        """The wait for a lock ends before the call does, so that its error can name the cause."""
        return self.call_s * 3 / 4

    @property
    def idle_s(self) -> float:
        """A client that is suspended or cut off loses the lock before others give up waiting."""
        return self.call_s * 5 / 8


class Backend(Protocol):
    engine: sa.Engine
    location: str
    """Fit to show, so without a password."""

    @property
    def private(self) -> bool:
        """Whether only its owner can open it."""

    def transaction(
        self, connection: sa.Connection, *, write: bool
    ) -> AbstractContextManager[None]:
        """A reader sees one moment of the calendar, and holds nobody up."""

    def stamp(self, connection: sa.Connection, *, write: bool) -> Stamp:
        """When this returns to a writer, it is the only one."""

    def upgrading(self, connection: sa.Connection) -> AbstractContextManager[None]:
        """A transaction that may change the schema, which perhaps does not exist yet."""

    def before_migrating(self, revision: str) -> None:
        """Keep what is needed to go back to this revision."""

    def after_opening(self, connection: sa.Connection) -> None: ...

    def refuses_overlaps(self, connection: sa.Connection) -> bool: ...

    def allow_overlaps(self, connection: sa.Connection) -> None: ...

    def refuse_overlaps(self, connection: sa.Connection) -> None:
        """Raises IntegrityError if there is one already."""

    def after_copying(self, connection: sa.Connection, table: sa.Table) -> None:
        """Make the next id of a table follow the rows that were put in with their own."""

    def explain(self, error: BaseException) -> DatabaseError:
        """From the driver's error."""
