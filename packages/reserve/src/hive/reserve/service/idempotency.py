"""Calls that take effect once, however often they are sent.

The receipt is written in the transaction that does the work, so no crash comes between the two.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

from hive.core import InputError
from hive.reserve.domain.bookings import Booking, settled
from hive.reserve.domain.validation import MAX_NAME_LENGTH, check_text
from hive.reserve.service.permissions import any_booking
from hive.reserve.store.database import Transaction


@dataclass(frozen=True)
class IdempotentCall:
    """Without a key, it takes effect every time."""

    user: str
    key: str | None
    asked: tuple[object, ...]

    def __post_init__(self) -> None:
        check_text(self.key, "idempotency key", MAX_NAME_LENGTH)

    def recalled(self, tx: Transaction) -> list[int]:
        """The ids of what it made, if it has taken effect."""
        return self.receipt(tx) or []

    def receipt(self, tx: Transaction) -> list[int] | None:
        """Return the ids that the call recorded, or None if it has not taken effect."""
        if not (found := self.key and tx.receipts.find(self.user, self.key)):
            return None
        if found[0] != self._fingerprint:
            raise InputError(
                "That idempotency key was used for another request.",
                remedy="Give each request a new one.",
            )
        return found[1]

    def remember(self, tx: Transaction, ids: list[int]) -> None:
        if self.key:
            tx.receipts.add(self.user, self.key, self._fingerprint, ids)

    def booking(self, tx: Transaction, act: Callable[[], Booking]) -> Booking:
        if ids := self.recalled(tx):
            return settled(any_booking(tx, ids[0]))
        made = act()
        self.remember(tx, [made.id])
        return made

    @property
    def _fingerprint(self) -> str:
        return hashlib.sha256(ascii(self.asked).encode()).hexdigest()
