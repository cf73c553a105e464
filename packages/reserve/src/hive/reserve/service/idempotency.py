"""Idempotency keys, which make a call take effect once however often it is sent.

The key is stored in the transaction that does the work, so no crash can come between the two.
"""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from datetime import datetime, time, timedelta
from typing import Any

from hive.core import InputError
from hive.reserve.domain.bookings import Booking, remaining, with_lapse_applied
from hive.reserve.domain.jobs import CommandSpec, Job, JobRequest
from hive.reserve.domain.placement import gpu_matches
from hive.reserve.domain.requests import BookingChange, BookingRequest
from hive.reserve.domain.rules import Group, Hardware, Rule, User
from hive.reserve.domain.spans import moment, tick, ticks
from hive.reserve.domain.sweeps import combinations
from hive.reserve.domain.validation import MAX_NAME_LENGTH, check_text
from hive.reserve.service import descriptions
from hive.reserve.service.permissions import any_booking
from hive.reserve.store.database import Transaction
from hive.reserve.store.idempotency import KEPT_FOR

_FINGERPRINT_PREFIX = "json:"
_MAX_AUDIT_ENTRIES = 10_000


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

        Raises:
            InputError: The key was used for a different request.
        """
        if not (record := self.key and tx.idempotency_keys.find(self.user, self.key)):
            return None
        stored, ids = record
        if stored.startswith(_FINGERPRINT_PREFIX):
            is_retry = stored == fingerprint(self.arguments)
        else:
            is_retry = _LegacyRecord(tx, self.user, ids).is_result_of(self.arguments)
        if not is_retry:
            raise InputError(
                "That idempotency key was used for another request.",
                remedy="Use a new key for each request.",
            )
        return ids

    def earlier_booking(self, tx: Transaction) -> Booking | None:
        """Return the booking that the call made or changed, if it has taken effect."""
        ids = self.earlier_ids(tx)
        return with_lapse_applied(any_booking(tx, ids[0])) if ids else None

    def earlier_jobs(self, tx: Transaction) -> list[Job]:
        """Return the jobs that the call submitted, or none if it has not taken effect."""
        ids = self.earlier_ids(tx)
        return tx.jobs.of_submission(ids[0]) if ids else []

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


@dataclass(frozen=True)
class _LegacyRecord:
    """A key that version 0.1 stored, with a hash of Python's `repr` that cannot be computed again.

    The request is compared with the stored result and the audit log instead. Such a record expires
    within a day of the upgrade.
    """

    tx: Transaction
    user: str
    ids: list[int]

    def is_result_of(self, arguments: tuple[Any, ...]) -> bool:
        """Return whether a call with these arguments could have stored this record."""
        match arguments:
            case ("save", subject, item, *_):
                return self._saved(subject, item)
            case ("remove", subject, *_):
                return bool(self._logged(subject, "remove"))
            case _ if len(self.ids) != 1:
                return False
            case ("book", request):
                return self._booked(request)
            case ("rebook" | "change" | "release" as operation, booking_id, *details):
                return self.ids == [booking_id] and self._edited(operation, details[0])
            case ("submit", request):
                return self._submitted(request)
            case ("rerun", job_ids, duration):
                return self._reran(job_ids, duration)
            case ("block", hardware, _, end, reason, *_):
                return self._blocked(hardware, end, reason)
            case ("invite", account):
                subject = f"user:{account.name}"
                return bool(self._logged(subject, "add") and self._logged(subject, "invite"))
        return False

    def _logged(self, subject: str, *actions: str) -> list[str]:
        """Return the details of the user's audit entries that are as recent as a key can be."""
        entries = self.tx.audit.newest(
            _MAX_AUDIT_ENTRIES,
            subject=subject,
            actor=self.user,
            since=self.tx.now - KEPT_FOR,
            only_bookings=False,
        )
        return [entry.detail for entry in entries if entry.action in actions]

    def _saved(self, subject: str, item: User | Group | Rule) -> bool:
        details = self._logged(subject, "add", "change")
        if isinstance(item, User):  # A new user may have joined the default groups as well.
            expected = descriptions.user(replace(item, groups=()))
            return any(detail.startswith(expected) for detail in details)
        if isinstance(item, Group):
            return ("default" if item.default else "") in details
        return descriptions.rule(item, self.tx.nodes.catalog()) in details

    def _booked(self, request: BookingRequest) -> bool:
        booking = self.tx.bookings.get(self.ids[0])
        if not booking or booking.user != (request.holder or self.user):
            return False
        if not (details := self._logged(f"booking:{booking.id}", "book")):
            return False
        # The audit entry has the original period, whatever has happened to the booking since.
        start = max(request.start or booking.created_at, booking.created_at)
        end = request.end or moment(tick(start) + ticks(request.duration or timedelta()))
        if not request.earliest and descriptions.period(start, end) not in details[0]:
            return False
        return booking.version > 1 or (
            (request.count is None or len(booking.holds) == request.count * request.nodes)
            and request.duration in (None, booking.end - booking.start)
            and (request.title or None) == booking.title
            and all(
                gpu_matches(hold.gpu, model=request.model, min_memory_mib=request.min_memory_mib)
                for hold in booking.holds
            )
        )

    def _edited(self, operation: str, change: object) -> bool:
        """Check the audit log, or else that the call had nothing to change and so left no entry."""
        booking, subject = any_booking(self.tx, self.ids[0]), f"booking:{self.ids[0]}"
        if operation == "release":
            return bool(self._logged(subject, "release")) or not remaining(booking)
        if not isinstance(change, BookingChange):
            return bool(self._logged(subject, "move"))
        if change.extend_by:
            return bool(self._logged(subject, "extend"))
        return bool(self._logged(subject, "move", "extend", "shorten", "retitle")) or (
            change.start in (None, booking.start)
            and change.end in (None, booking.end)
            and change.duration in (None, booking.end - booking.start)
            and change.title in (None, booking.title or "")
            and change.description in (None, booking.description or "")
        )

    def _own_jobs(self) -> list[Job]:
        return [job for job in self.tx.jobs.of_submission(self.ids[0]) if job.user == self.user]

    def _submitted(self, request: JobRequest) -> bool:
        if not (jobs := self._own_jobs()):
            return False
        stored, requested = jobs[0].definition, request.to_spec()
        options = ["duration", "model", "min_memory_mib", "inside", "preemptible", "title"]
        options += ["count", "nodes"] if request.count else []
        return (
            all(getattr(stored, name) == getattr(requested, name) for name in options)
            and _is_same_command(stored.work, requested.work)
            and (stored.env_erased or stored.work.env == requested.work.env)
            and [job.values for job in jobs] == list(combinations(request.each))
        )

    def _reran(self, job_ids: Sequence[int], duration: timedelta | None) -> bool:
        jobs, originals = self._own_jobs(), self.tx.jobs.among(job_ids)
        return (
            bool(jobs and originals)
            and len(jobs) == len(job_ids)
            and originals[0].submission < jobs[0].submission
            and _is_same_command(jobs[0].definition.work, originals[0].definition.work)
            and jobs[0].definition.duration == (duration or originals[0].definition.duration)
            and all(original.values in [job.values for job in jobs] for original in originals)
        )

    def _blocked(self, hardware: Hardware, end: datetime | None, reason: str | None) -> bool:
        subject = f"maintenance:{self.ids[0]}"
        is_unchanged = self.tx.rules.version(subject) == 1
        return bool(self._logged(subject, "add")) and all(
            (stored.hardware, stored.end, stored.reason) == (hardware, end, reason)
            for stored in self.tx.rules.maintenance()
            if stored.id == self.ids[0] and is_unchanged
        )


def _is_same_command(first: CommandSpec, second: CommandSpec) -> bool:
    """Compare the parts of two commands that stay the same after submission."""
    return all(
        getattr(first, name) == getattr(second, name) for name in ("command", "cwd", "snapshot")
    )
