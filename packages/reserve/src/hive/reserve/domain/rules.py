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
    name: str
    default: bool = False
    """Whether new users join it. Those who were never added count as its members too."""

    def __post_init__(self) -> None:
        check_name(self.name, "group")


@dataclass(frozen=True, kw_only=True)
class Audience:
    """Whom a rule is for."""

    everyone: bool = False
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in self.users:
            check_user_name(name)

    def includes(self, user: str, groups: Collection[str]) -> bool:
        return self.everyone or user in self.users or any(name in groups for name in self.groups)


EVERYONE = Audience(everyone=True)


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """GPUs, by ids that last. A node stands for whatever it has, and a GPU for its slices too."""

    everything: bool = False
    nodes: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()

    def includes(self, gpu: Gpu) -> bool:
        return (
            self.everything
            or gpu.node_id in self.nodes
            or gpu.id in self.devices
            or gpu.parent in self.devices
        )

    def beyond_its_nodes(self, known: Mapping[str, Gpu]) -> list[Gpu]:
        """Its known devices that naming its nodes does not already name."""
        gpus = (known[device] for device in self.devices if device in known)
        return [gpu for gpu in gpus if gpu.node_id not in self.nodes]


EVERYTHING = Hardware(everything=True)


@dataclass(frozen=True, kw_only=True)
class WeeklyHours:
    """From `start` on each of `days` until the clock next reads `end`, which may be a day later."""

    days: tuple[int, ...]
    """1 is Monday and 7 is Sunday."""
    start: time
    end: time
    zone: str = "UTC"

    def __post_init__(self) -> None:
        check_zone(self.zone)
        if self.start.tzinfo or self.end.tzinfo:
            raise InputError("Weekly hours take their zone by its name, not as an offset.")
        if not self.days or not set(self.days) <= set(range(1, 8)):
            raise InputError("Weekly hours need days from 1 (Monday) to 7 (Sunday).")


@dataclass(frozen=True, kw_only=True)
class Grant:
    """Once there is any grant, a booking must lie within the union of its holder's."""

    kind: Literal["grant"] = "grant"
    name: str
    audience: Audience = EVERYONE
    hardware: Hardware = EVERYTHING
    start: datetime | None = None
    end: datetime | None = None
    hours: tuple[WeeklyHours, ...] = ()
    """None at all means around the clock."""

    def __post_init__(self) -> None:
        check_name(self.name, self.kind)
        check_period(self.start, self.end, self.kind)


@dataclass(frozen=True, kw_only=True)
class Limit:
    kind: Literal["limit"] = "limit"
    name: str
    audience: Audience = EVERYONE
    max_duration: timedelta | None = None
    max_ahead: timedelta | None = None
    """How long from now a booking may start."""

    def __post_init__(self) -> None:
        check_name(self.name, self.kind)
        bounds = [bound for bound in (self.max_duration, self.max_ahead) if bound is not None]
        if not bounds:
            raise InputError("A limit needs a longest duration, or how far ahead one may book.")
        for bound in bounds:
            parse_duration(bound)


@dataclass(frozen=True, kw_only=True)
class Quota:
    kind: Literal["quota"] = "quota"
    name: str
    audience: Audience = EVERYONE
    gpus: int | None = None
    """At once. A MIG slice counts as one."""
    gpu_hours: float | None = None
    """In each week from Monday to Sunday."""
    pooled: bool = False
    """Whether its audience shares one allowance, rather than having one each."""
    exempt_same_day: bool = False
    """Leaves out bookings of up to 24 hours that start on the day on which they are made."""
    zone: str = "UTC"
    """Where its days and weeks begin."""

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
    """A time in which some GPUs cannot be booked."""

    id: int
    hardware: Hardware
    start: datetime
    end: datetime | None
    """None lasts until it is ended."""
    reason: str | None = None

    def __post_init__(self) -> None:
        check_period(self.start, self.end, "maintenance")
        check_text(self.reason, "reason", MAX_TITLE_LENGTH)


@dataclass(frozen=True, kw_only=True)
class Rules:
    """Everything that admins have set, each kind in the order of its names."""

    users: tuple[User, ...] = ()
    groups: tuple[Group, ...] = ()
    grants: tuple[Grant, ...] = ()
    limits: tuple[Limit, ...] = ()
    quotas: tuple[Quota, ...] = ()
    versions: Mapping[str, int] = field(default_factory=dict, hash=False)
    """The version of each, under a key such as `user:ann` or `grant:nights`."""


def subject_of(thing: User | Group | Rule) -> str:
    """Return its key in `Rules.versions`, which is also its subject in the audit log."""
    if isinstance(thing, User):
        return f"user:{thing.name}"
    return f"{'group' if isinstance(thing, Group) else thing.kind}:{thing.name}"
