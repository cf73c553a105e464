"""The interface that hides the differences between SQLite and PostgreSQL."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Protocol

import sqlalchemy as sa

from hive.reserve.domain.errors import DatabaseError


class CalendarState(NamedTuple):
    """The schema revision, cache generation and time that every transaction reads first."""

    revision: str
    generation: str
    now: datetime


@dataclass(frozen=True)
class Timeouts:
    """The time limits of a database, in seconds. They all follow from the limit of one call."""

    call_s: float

    @property
    def connect_s(self) -> float:
        """The time limit for making a connection."""
        return self.call_s / 4

    @property
    def lock_s(self) -> float:
        """The time limit for getting a lock.

        It is shorter than the limit of the call, so that the error can name the lock as the cause.
        """
        return self.call_s * 3 / 4

    @property
    def idle_s(self) -> float:
        """How long a client may stay idle in a transaction before the server disconnects it.

        A client that is suspended or cut off thus loses the lock before others give up waiting.
        """
        return self.call_s * 5 / 8


class Backend(Protocol):
    """The operations that each kind of database implements in its own way."""

    engine: sa.Engine
    location: str
    """The path or URL to show in messages. It never contains a password."""

    @property
    def private(self) -> bool:
        """Whether only the database's owner can open it."""

    def transaction(
        self, connection: sa.Connection, *, write: bool, wait: bool = True
    ) -> AbstractContextManager[None]:
        """Run a block in a transaction. A reader sees a consistent view and blocks nobody."""

    def read_state(self, connection: sa.Connection, *, write: bool) -> CalendarState:
        """Read the calendar's state. When this returns to a writer, it holds the write lock."""

    def upgrade_transaction(self, connection: sa.Connection) -> AbstractContextManager[None]:
        """Run a block in a transaction that may create or change the schema."""

    def before_migration(self, revision: str) -> None:
        """Save what is needed to go back to this revision."""

    def after_open(self, connection: sa.Connection) -> None:
        """Apply the settings that have to wait until the schema is current."""

    def has_overlap_constraint(self, connection: sa.Connection) -> bool:
        """Return whether the database itself rejects overlapping holds."""

    def drop_overlap_constraint(self, connection: sa.Connection) -> None:
        """Remove the constraint against overlapping holds, if it exists."""

    def create_overlap_constraint(self, connection: sa.Connection) -> None:
        """Add the constraint against overlapping holds, or raise IntegrityError if some overlap."""

    def reset_id_sequence(self, connection: sa.Connection, table: sa.Table) -> None:
        """Advance a table's id sequence past the rows that were inserted with explicit ids."""

    def translate_error(self, error: BaseException) -> DatabaseError:
        """Return the error to show for an error of the driver, with a remedy if one is known."""
