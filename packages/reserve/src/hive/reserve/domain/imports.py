"""What another system's records look like on their way into a calendar."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from hive.reserve.domain.jobs import JobSpec
from hive.reserve.domain.nodes import Gpu
from hive.reserve.domain.rules import Grant, Group, User

Kind = Literal["gpu", "group", "user", "grant", "booking", "job"]


@dataclass(frozen=True, kw_only=True)
class ArchivedUser:
    user: User
    password_hash: str | None = None
    """As passlib writes it: `$pbkdf2-sha256$ROUNDS$SALT$DIGEST`."""


@dataclass(frozen=True, kw_only=True)
class ArchivedBooking:
    user: str
    gpus: dict[str, str]
    """Ids of GPUs that the archive or the calendar has, each by the key of its record.

    A key is the same in every import of that record, and different for any other.
    """
    start: datetime
    end: datetime
    title: str | None = None
    description: str | None = None
    created_at: datetime | None = None
    cancelled: bool = False


@dataclass(frozen=True, kw_only=True)
class ArchivedJob:
    """It comes as a cancelled job, which its user can rerun."""

    key: str
    user: str
    definition: JobSpec


@dataclass(frozen=True, kw_only=True)
class Archive:
    source: str
    """For the audit log."""
    gpus: tuple[Gpu, ...] = ()
    groups: tuple[Group, ...] = ()
    users: tuple[ArchivedUser, ...] = ()
    grants: tuple[Grant, ...] = ()
    bookings: tuple[ArchivedBooking, ...] = ()
    """Of two that overlap, the first is kept."""
    jobs: tuple[ArchivedJob, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Skipped:
    kind: Kind
    name: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class ImportReport:
    added: dict[Kind, int]
    present: dict[Kind, int]
    """Those that were there already, or that an earlier import brought."""
    skipped: tuple[Skipped, ...]
