"""The records of another system, in the form in which a calendar imports them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from hive.reserve.domain.jobs import JobSpec
from hive.reserve.domain.nodes import Gpu
from hive.reserve.domain.rules import Grant, Group, User

Kind = Literal["gpu", "group", "user", "grant", "booking", "job"]


@dataclass(frozen=True, kw_only=True)
class ArchivedUser:
    """A user to import, with the hash of their password if they have one."""

    user: User
    password_hash: str | None = None
    """The hash in passlib's format: `$pbkdf2-sha256$ROUNDS$SALT$DIGEST`."""


@dataclass(frozen=True, kw_only=True)
class ArchivedBooking:
    """A booking to import, which may combine several records of the other system."""

    user: str
    gpus: dict[str, str]
    """The id of each GPU, by the key of its record. The archive or the calendar has the GPU.

    A key is the same in every import of that record, and differs from those of other records.
    """
    start: datetime
    end: datetime
    title: str | None = None
    description: str | None = None
    created_at: datetime | None = None
    cancelled: bool = False


@dataclass(frozen=True, kw_only=True)
class ArchivedJob:
    """A job to import. It is stored as cancelled, and its user can rerun it."""

    key: str
    user: str
    definition: JobSpec


@dataclass(frozen=True, kw_only=True)
class Archive:
    """Everything that one import brings into a calendar."""

    source: str
    """Where the records come from, for the audit log."""
    gpus: tuple[Gpu, ...] = ()
    groups: tuple[Group, ...] = ()
    users: tuple[ArchivedUser, ...] = ()
    grants: tuple[Grant, ...] = ()
    bookings: tuple[ArchivedBooking, ...] = ()
    """The bookings. If two overlap, the first is kept."""
    jobs: tuple[ArchivedJob, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Skipped:
    """A record that was not imported, with the reason."""

    kind: Kind
    name: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class ImportReport:
    """The counts of what an import added or found present, and the records that it skipped."""

    added: dict[Kind, int]
    present: dict[Kind, int]
    """The number of records that already existed, or that an earlier import had added."""
    skipped: tuple[Skipped, ...]
