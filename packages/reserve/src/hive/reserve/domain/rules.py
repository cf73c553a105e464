"""What admins set: users, groups, grants, limits, quotas and maintenance."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta
from typing import Literal

from hive.core import InputError, parse_duration
from hive.reserve.domain.nodes import Gpu
from hive.reserve.domain.validation import (
    MAX_COUNT,
    MAX_TITLE_LENGTH,
    check_count,
    check_name,
    check_period,
    check_text,
    check_user_name,
    check_zone,
)

Role = Literal["user", "admin"]
RuleKind = Literal["grant", "limit", "quota"]


@dataclass(frozen=True, kw_only=True)
class User:
    """A member of the team, as the calendar knows them.

    Attributes:
        name: The user's Unix name.
        role: `user` or `admin`.
        email: The address to which their notices are mailed.
        groups: The names of the groups that they belong to.

    Raises:
        InputError: The name, the role or the mail address is invalid.
    """

    name: str
    role: Role = "user"
    email: str | None = None
    groups: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_user_name(self.name)
        check_text(self.email, "mail address", 254)
        if self.role not in ("user", "admin"):
            raise InputError(f"'{self.role}' is not a role.", remedy="Choose user or admin.")
        if self.email and not ("@" in self.email and self.email.isprintable()):
            raise InputError(f"{self.email!r} is not a mail address.")


@dataclass(frozen=True, kw_only=True)
class Group:
    """A named set of users, to which rules can apply.

    Attributes:
        name: The group's name.
        default: Whether new users join the group. Users who were never added count as members too.

    Raises:
        InputError: The name is invalid.
    """

    name: str
    default: bool = False
    """Whether new users join the group. Users who were never added count as members too."""

    def __post_init__(self) -> None:
        check_name(self.name, "group")


@dataclass(frozen=True, kw_only=True)
class Audience:
    """The users to whom a rule applies.

    Attributes:
        everyone: Whether the rule applies to all users.
        users: The names of individual users.
        groups: The names of groups, whose members are included.

    Raises:
        InputError: A user's name is invalid.
    """

    everyone: bool = False
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in self.users:
            check_user_name(name)

    def includes(self, user: str, groups: Collection[str]) -> bool:
        """Return whether a user is part of the audience.

        Args:
            user: The user's name.
            groups: The names of the groups that the user belongs to.

        Returns:
            True if the audience is everyone, or names the user or one of their groups.
        """
        return self.everyone or user in self.users or any(name in groups for name in self.groups)


EVERYONE = Audience(everyone=True)


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """A set of GPUs, by stable ids. A node includes all its GPUs, and a GPU all its slices."""

    everything: bool = False
    nodes: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()

    def includes(self, gpu: Gpu) -> bool:
        """Return whether the GPU is in this set, by itself or through its node or parent."""
        return (
            self.everything
            or gpu.node_id in self.nodes
            or gpu.id in self.devices
            or gpu.parent in self.devices
        )

    def devices_outside_nodes(self, known: Mapping[str, Gpu]) -> list[Gpu]:
        """Return the known GPUs in `devices` whose nodes are not in `nodes`."""
        gpus = (known[device] for device in self.devices if device in known)
        return [gpu for gpu in gpus if gpu.node_id not in self.nodes]


EVERYTHING = Hardware(everything=True)


@dataclass(frozen=True, kw_only=True)
class WeeklyHours:
    """Hours that repeat every week, by the wall clock of a time zone.

    Attributes:
        days: The days on which the hours begin. 1 is Monday and 7 is Sunday.
        start: The time of day at which they begin.
        end: The time of day at which they end. If it is not after `start`, it is on the next day.
        zone: The name of the time zone, such as `Europe/Warsaw`.

    Raises:
        InputError: The zone is unknown, a time has an offset, or the days are missing or invalid.
    """

    days: tuple[int, ...]
    """The days on which the hours begin. 1 is Monday and 7 is Sunday."""
    start: time
    end: time
    zone: str = "UTC"

    def __post_init__(self) -> None:
        check_zone(self.zone)
        if self.start.tzinfo or self.end.tzinfo:
            raise InputError("Weekly hours need the name of a time zone, not a UTC offset.")
        if not self.days or not set(self.days) <= set(range(1, 8)):
            raise InputError("Weekly hours need days from 1 (Monday) to 7 (Sunday).")


@dataclass(frozen=True, kw_only=True)
class Grant:
    """A rule that lets its audience book certain GPUs at certain times.

    Once a calendar has any grant, every booking must lie within the union of its holder's grants.

    Attributes:
        kind: Always `grant`.
        name: The rule's name.
        audience: The users to whom it applies.
        hardware: The GPUs that they may book.
        start: When the grant becomes valid. None is no restriction.
        end: When it stops being valid. None is never.
        hours: The weekly hours in which it is valid. If it is empty, it is valid at all hours.

    Raises:
        InputError: The name is invalid, a time has no zone, or the end is not after the start.
    """

    kind: Literal["grant"] = "grant"
    name: str
    audience: Audience = EVERYONE
    hardware: Hardware = EVERYTHING
    start: datetime | None = None
    end: datetime | None = None
    hours: tuple[WeeklyHours, ...] = ()
    """The weekly hours in which it is valid. If it is empty, it is valid at all hours."""

    def __post_init__(self) -> None:
        check_name(self.name, self.kind)
        check_period(self.start, self.end, self.kind)


@dataclass(frozen=True, kw_only=True)
class Limit:
    """A rule that limits how long a booking lasts, or how far ahead it starts.

    Attributes:
        kind: Always `limit`.
        name: The rule's name.
        audience: The users to whom it applies.
        max_duration: The longest that one booking may last.
        max_ahead: How far in the future a booking may start.

    Raises:
        InputError: The name or a duration is invalid, or neither duration is given.
    """

    kind: Literal["limit"] = "limit"
    name: str
    audience: Audience = EVERYONE
    max_duration: timedelta | None = None
    max_ahead: timedelta | None = None
    """How far in the future a booking may start."""

    def __post_init__(self) -> None:
        check_name(self.name, self.kind)
        bounds = [bound for bound in (self.max_duration, self.max_ahead) if bound is not None]
        if not bounds:
            raise InputError("A limit needs a maximum duration, or a maximum time to book ahead.")
        for bound in bounds:
            parse_duration(bound)


@dataclass(frozen=True, kw_only=True)
class Quota:
    """A rule that caps the GPUs held at once, or the GPU-hours booked in a week.

    Attributes:
        kind: Always `quota`.
        name: The rule's name.
        audience: The users to whom it applies.
        gpus: The most GPUs that may be held at once. A MIG slice counts as one.
        gpu_hours: The most GPU-hours that may be booked in each week, from Monday to Sunday.
        pooled: Whether the audience shares one allowance, instead of having one each.
        exempt_same_day: Whether to exempt bookings of up to 24 hours that start on the day they are
            made.
        zone: The time zone in which its days and weeks begin.

    Raises:
        InputError: The name, the zone or a number is invalid, or neither number is given.
    """

    kind: Literal["quota"] = "quota"
    name: str
    audience: Audience = EVERYONE
    gpus: int | None = None
    """The most GPUs that may be held at once. A MIG slice counts as one."""
    gpu_hours: float | None = None
    """The most GPU-hours that may be booked in each week, from Monday to Sunday."""
    pooled: bool = False
    """Whether the audience shares one allowance, instead of having one each."""
    exempt_same_day: bool = False
    """Whether to exempt bookings of up to 24 hours that start on the day they are made."""
    zone: str = "UTC"
    """The time zone in which its days and weeks begin."""

    def __post_init__(self) -> None:
        check_name(self.name, self.kind)
        check_zone(self.zone)
        check_count(self.gpus, "GPUs at once", least=0)
        if self.gpus is None and self.gpu_hours is None:
            raise InputError("A quota needs a number of GPUs at once, or of GPU-hours a week.")
        if self.gpu_hours is not None and not 0 <= self.gpu_hours <= MAX_COUNT:
            raise InputError(f"GPU-hours a week must be from 0 to {MAX_COUNT:,}.")


Rule = Grant | Limit | Quota


@dataclass(frozen=True, kw_only=True)
class Maintenance:
    """A period in which some GPUs cannot be booked."""

    id: int
    hardware: Hardware
    start: datetime
    end: datetime | None
    """When it ends. None means that it lasts until an admin ends it."""
    reason: str | None = None

    def __post_init__(self) -> None:
        check_period(self.start, self.end, "maintenance")
        check_text(self.reason, "reason", MAX_TITLE_LENGTH)


@dataclass(frozen=True, kw_only=True)
class Rules:
    """All the users, groups and rules that admins have set, each kind sorted by name."""

    users: tuple[User, ...] = ()
    groups: tuple[Group, ...] = ()
    grants: tuple[Grant, ...] = ()
    limits: tuple[Limit, ...] = ()
    quotas: tuple[Quota, ...] = ()
    versions: Mapping[str, int] = field(default_factory=dict, hash=False)
    """The version of each item, under a key such as `user:ann` or `grant:nights`."""


def subject_of(item: User | Group | Rule) -> str:
    """Return an item's key in `Rules.versions`, which is also its subject in the audit log."""
    if isinstance(item, User):
        return f"user:{item.name}"
    return f"{'group' if isinstance(item, Group) else item.kind}:{item.name}"
