"""A PostgreSQL connection on which every call has a deadline.

No server or TCP setting provides one: a host whose processes are stopped still acknowledges every
packet, and never enforces its `statement_timeout`.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen

T = TypeVar("T")


class DeadlineExceededError(psycopg.OperationalError):
    """The server did not answer in time, so the connection was closed."""


class DeadlineConnection(psycopg.Connection[Any]):
    """A psycopg connection that closes itself when the server does not answer in time."""

    timeout_s: float
    """The time limit of each call. The code that opens the connection must set it."""

    @contextmanager
    def override_timeout(self, timeout_s: float) -> Iterator[None]:
        """Use another time limit for the calls inside the block."""
        previous, self.timeout_s = self.timeout_s, timeout_s
        try:
            yield
        finally:
            self.timeout_s = previous

    def wait(self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        """Run one exchange with the server. psycopg does all of its waiting here."""
        try:
            return super().wait(_ExchangeWithDeadline(gen, self.timeout_s), *args, **kwargs)  # type: ignore[arg-type]
        except DeadlineExceededError:
            self.close()  # A late answer would be mistaken for the next call's answer.
            raise


class _ExchangeWithDeadline:
    """Checks the deadline whenever psycopg resumes an exchange, which is ten times a second.

    This is a class and not a generator, because Ctrl-C would end a generator before psycopg has
    cancelled the query.
    """

    def __init__(self, exchange: PQGen[Any], timeout_s: float) -> None:
        self._exchange, self._timeout_s = exchange, timeout_s
        self._deadline = time.monotonic() + timeout_s

    def __next__(self) -> Any:
        return next(self._exchange)

    def send(self, ready: Any) -> Any:
        # Only an empty wait counts, since the answer may have come while this process was stopped.
        if not ready and time.monotonic() > self._deadline:
            raise DeadlineExceededError(f"no answer within {self._timeout_s:g} s")
        return self._exchange.send(ready)
