"""A PostgreSQL connection on which every call has a deadline.

No setting of the server or of TCP gives one: a host whose processes are stopped still acknowledges
every packet, and never runs its `statement_timeout`.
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
    timeout_s: float
    """The limit of each call. Whoever connects sets it."""

    @contextmanager
    def limited_to(self, timeout_s: float) -> Iterator[None]:
        usual, self.timeout_s = self.timeout_s, timeout_s
        try:
            yield
        finally:
            self.timeout_s = usual

    def wait(self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        """Run one exchange with the server. psycopg does all of its waiting here."""
        try:
            return super().wait(_Limited(gen, self.timeout_s), *args, **kwargs)  # type: ignore[arg-type]
        except DeadlineExceededError:
            self.close()  # A late answer would be taken for that of the next call.
            raise


class _Limited:
    """Wraps an exchange, which psycopg resumes ten times a second even when nothing arrives.

    It is no generator, because Ctrl-C would end one before psycopg has cancelled the query.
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
