"""Calls that take effect once, however often they are sent.

The receipt is written in the transaction that does the work, so no crash comes between the two.
"""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from datetime import datetime, time, timedelta

from hive.core import InputError
from hive.reserve.domain.bookings import Booking, with_lapse_applied
from hive.reserve.domain.jobs import Job
from hive.reserve.domain.validation import MAX_NAME_LENGTH, check_text
from hive.reserve.store.database import Transaction

_FINGERPRINT_PREFIX = "json:"


@dataclass(frozen=True)
class IdempotentCall:
    """One call of a use case, with the key that its client chose.

    `arguments` begins with the name of the operation. A call without a key takes effect every time.
    """

    user: str
    key: str | None
    arguments: tuple[object, ...]

    def __post_init__(self) -> None:
        check_text(self.key, "idempotency key", MAX_NAME_LENGTH)

    def earlier_ids(self, tx: Transaction) -> list[int] | None:
        """Return the ids that the call recorded, or None if it has not taken effect.

        Version 0.1 stored a hash of Python's `repr`, which cannot be computed again. Such a record
        expires within a day of the upgrade, and until then is matched by its user and key alone.
        """
        if not (record := self.key and tx.idempotency_keys.find(self.user, self.key)):
            return None
        stored, ids = record
        if stored.startswith(_FINGERPRINT_PREFIX) and stored != fingerprint(self.arguments):
            raise _reused_key()
        return ids

    def earlier_booking(self, tx: Transaction) -> Booking | None:
        """Return the booking that the call made or changed, if it has taken effect."""
        if (ids := self.earlier_ids(tx)) is None:
            return None
        if not (booking := tx.bookings.get(ids[0]) if ids else None):
            raise _reused_key()
        return with_lapse_applied(booking)

    def earlier_jobs(self, tx: Transaction) -> list[Job]:
        """Return the jobs that the call submitted, or none if it has not taken effect."""
        if (ids := self.earlier_ids(tx)) is None:
            return []
        jobs = [job for submission in ids for job in tx.jobs.of_submission(submission)]
        if not jobs or any(job.user != self.user for job in jobs):
            raise _reused_key()
        return jobs

    def record(self, tx: Transaction, ids: list[int]) -> None:
        """Store the ids of what the call has made, for a retry to find."""
        if self.key:
            tx.idempotency_keys.add(self.user, self.key, fingerprint(self.arguments), ids)


def fingerprint(arguments: Sequence[object]) -> str:
    """Return a hash of the values alone, which no name of a class or order of fields affects."""
    text = json.dumps(arguments, default=_as_json, sort_keys=True)
    return _FINGERPRINT_PREFIX + hashlib.sha256(text.encode()).hexdigest()


def _as_json(value: object) -> object:
    """Leave out fields that have their default, so that adding a field changes no fingerprint."""
    if is_dataclass(value):
        return {
            field.name: getattr(value, field.name)
            for field in fields(value)
            if getattr(value, field.name)
            != (field.default_factory() if callable(field.default_factory) else field.default)
        }
    if isinstance(value, datetime):
        return value.timestamp()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, time):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Collection):
        return sorted(value)
    raise TypeError(f"A {type(value).__name__} cannot be part of a fingerprint.")


def _reused_key() -> InputError:
    return InputError(
        "That idempotency key was used for another request.", remedy="Give each request a new one."
    )
