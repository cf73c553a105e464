"""The watcher's access to the database, and the lease that makes it the only watcher."""

import os
import secrets
import socket
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime, timedelta
from typing import Concatenate, ParamSpec, TypeAlias, TypeVar

from hive.core import HiveError
from hive.reserve.domain.requests import CalendarName
from hive.reserve.domain.watcher import Watcher
from hive.reserve.service.bookings.changes import end_lapsed
from hive.reserve.settings import WatchSettings
from hive.reserve.store.database import Database, Transaction

P = ParamSpec("P")
T = TypeVar("T")

UseCase: TypeAlias = Callable[Concatenate[Transaction, P], T]
"""A function of the service layer that the watcher runs in one transaction."""


class LeaseLostError(HiveError):
    """Another watcher has taken over."""


class WatcherSession:
    """Opens one watcher's transactions. It can write only while it holds the lease."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.token = secrets.token_hex(16)
        """Identifies this watcher in the lease."""

    @property
    def name(self) -> CalendarName:
        """The calendar's location, and whether it is private."""
        backend = self.database.backend
        return CalendarName(location=backend.location, private=backend.private)

    def read(self) -> AbstractContextManager[Transaction]:
        """Open a transaction that takes no write lock."""
        return self.database.transaction(write=False)

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """Take the write lock, or raise `LeaseLostError` if another watcher has taken over."""
        with self.database.transaction(write=True) as tx:
            if not tx.lease.is_held_by(self.token):
                raise LeaseLostError("Another watcher has taken over this calendar.")
            end_lapsed(tx)
            yield tx

    def take_lease(self, user: str, public_key: str, settings: WatchSettings) -> Watcher | datetime:
        """Take the lease and return the database's time, or return the watcher that holds it."""
        with self.database.transaction(write=True) as tx:
            candidate = Watcher(
                user=user,
                host=socket.gethostname(),
                pid=os.getpid(),
                since=tx.now,
                interval=settings.interval,
                public_key=public_key,
            )
            if holder := tx.lease.take(self.token, candidate, settings.lease):
                return holder
            # Until there are new readings, commands should read the nodes themselves.
            tx.readings.keep_only(())
            return tx.now

    def renew_lease(self, tx: Transaction, length: timedelta) -> None:
        """Make the lease last for this long from now."""
        tx.lease.renew(self.token, length)

    def release_lease(self) -> None:
        """End the lease if this watcher still holds it, so that a standby can take over."""
        with self.database.transaction(write=True) as tx:
            self.renew_lease(tx, timedelta())

    def close(self) -> None:
        """Close the connections to the database."""
        self.database.close()
