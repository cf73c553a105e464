"""Where every service call gets its transaction."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import TypeVar

from hive.core import RefusedError
from hive.reserve.service.changing import end_lapsed
from hive.reserve.service.stock import Stock, take_stock
from hive.reserve.service.survey import Fleet, Survey
from hive.reserve.store.database import Database, Transaction

T = TypeVar("T")


@dataclass(frozen=True)
class Desk:
    database: Database
    fleet: Fleet

    def reading(self) -> AbstractContextManager[Transaction]:
        return self.database.transaction(write=False)

    @contextmanager
    def changing(self) -> Iterator[Transaction]:
        with self.database.transaction(write=True) as tx:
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
