"""Where every service call gets its transaction."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TypeVar

from hive.core import InputError, Node, NodeReading, RefusedError
from hive.reserve.domain.accounts import Credential
from hive.reserve.domain.errors import UnauthenticatedError
from hive.reserve.service.changing import end_lapsed
from hive.reserve.service.stock import GpuSnapshot, sync_catalog
from hive.reserve.service.stragglers import SkippedReading
from hive.reserve.service.survey import Fleet, ProbeResult
from hive.reserve.store.database import Database, Transaction

T = TypeVar("T")

_LONGEST_TURN_S = 10

_login = ContextVar[Credential | None]("login", default=None)


@contextmanager
def only_while_valid(login: Credential | None) -> Iterator[None]:
    """A call can wait long for nodes, and must change nothing once its user has been removed."""
    token = _login.set(login)
    try:
        yield
    finally:
        _login.reset(token)


@dataclass(frozen=True)
class UnitOfWork:
    database: Database
    fleet: Fleet
    _turn: threading.Lock = field(default_factory=threading.Lock)

    def reading(self) -> AbstractContextManager[Transaction]:
        return self.database.transaction(write=False)

    @contextmanager
    def changing(self) -> Iterator[Transaction]:
        """Threads queue here, since SQLite's own waiting is by sleeps, and in no order."""
        with ExitStack() as stack:
            if self._turn.acquire(timeout=_LONGEST_TURN_S):
                stack.callback(self._turn.release)
            tx = stack.enter_context(self.database.transaction(write=True))
            if (login := _login.get()) and not tx.credentials.get(login.id):
                raise UnauthenticatedError("Your login has just ended.")
            end_lapsed(tx)
            yield tx

    def with_stock(self, survey: ProbeResult, act: Callable[[Transaction, GpuSnapshot], T]) -> T:
        """What the survey found is kept even after a refusal, so `act` refuses before it writes."""
        with self.changing() as tx:
            try:
                return act(tx, sync_catalog(tx, survey))
            except RefusedError as error:
                refusal = error
        raise refusal

    def with_answering_stock(
        self,
        on: Sequence[str],
        exclude: Sequence[str],
        act: Callable[[Transaction, GpuSnapshot], T],
    ) -> T:
        """Act on the nodes that answer promptly, and wait for the others only after a refusal."""
        read_answering, readings = self.fleet.read_answering or self.fleet.read, list[NodeReading]()

        def read(nodes: Sequence[Node]) -> list[NodeReading]:
            readings.extend(own := read_answering(nodes))
            return own

        try:
            return self.with_stock(replace(self.fleet, read=read).survey(on, exclude), act)
        except (InputError, RefusedError):
            if not any(isinstance(one, SkippedReading) for one in readings):
                raise
        return self.with_stock(self.fleet.survey(on, exclude), act)
