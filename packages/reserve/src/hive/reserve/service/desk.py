"""Where every service call gets its transaction."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from hive.core import RefusedError
from hive.reserve.service.changing import end_lapsed
from hive.reserve.service.stock import Stock, take_stock
from hive.reserve.service.survey import Fleet, Survey
from hive.reserve.store.database import Database, Transaction

T = TypeVar("T")

_LONGEST_TURN_S = 10


@dataclass(frozen=True)
class Desk:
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
            end_lapsed(tx)
            yield tx

    def with_stock(self, survey: Survey, act: Callable[[Transaction, Stock], T]) -> T:
        """What the survey found is kept even after a refusal, so `act` refuses before it writes."""
        with self.changing() as tx:
            try:
                return act(tx, take_stock(tx, survey))
            except RefusedError as error:
                refusal = error
        raise refusal
