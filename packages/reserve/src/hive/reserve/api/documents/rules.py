"""The JSON shapes of users, groups, grants, limits and quotas, and of changes to them."""

from collections.abc import Mapping
from datetime import datetime, time, timedelta
from typing import Literal

from typing_extensions import TypedDict

from hive.reserve.api.documents import from_keys, seconds
from hive.reserve.api.documents.bookings import (
    BookingDocument,
    CutDocument,
    booking_document,
    cut_document,
    read_bookings,
    read_cut,
)
from hive.reserve.domain.requests import Outcome
from hive.reserve.domain.rules import (
    Audience,
    Grant,
    Group,
    Hardware,
    Limit,
    Quota,
    Role,
    Rule,
    Rules,
    User,
    subject_of,
)


class UserDocument(TypedDict):
    """A user of the calendar. Only admins see other users' mail addresses."""

    name: str
    role: Role
    email: str | None
    groups: tuple[str, ...]
    version: int | None


def user_document(user: User, rules: Rules) -> UserDocument:
    """Return the document of a user, with the version that `rules` has for them."""
    return {
        "name": user.name,
        "role": user.role,
        "email": user.email,
        "groups": user.groups,
        "version": rules.versions.get(subject_of(user)),
    }


class GroupDocument(TypedDict):
    """A set of users, whom a rule can name together."""

    name: str
    default: bool
    """New users join a default group, and users who were never added count as its members."""
    members: list[str]
    version: int | None


def group_document(group: Group, rules: Rules) -> GroupDocument:
    """Return the document of a group, with the members and the version that `rules` has."""
    return {
        "name": group.name,
        "default": group.default,
        "members": [member.name for member in rules.users if group.name in member.groups],
        "version": rules.versions.get(subject_of(group)),
    }


class _RuleDocument(TypedDict):
    name: str
    audience: Audience
    version: int | None


def _rule(rule: Rule, rules: Rules) -> _RuleDocument:
    version = rules.versions.get(subject_of(rule))
    return {"name": rule.name, "audience": rule.audience, "version": version}


class WeeklyHoursDocument(TypedDict):
    """A period that begins on each of `days`, and lasts until the clock next reads `end`."""

    days: tuple[int, ...]
    """Monday is 1, and Sunday is 7."""
    start: str
    """A time of day, such as `09:00`."""
    end: str
    zone: str


class GrantDocument(_RuleDocument):
    """A permission to book. Once any exists, a booking must lie within its holder's grants."""

    kind: Literal["grant"]
    hardware: Hardware
    start: datetime | None
    end: datetime | None
    hours: list[WeeklyHoursDocument]
    """An empty list means around the clock."""


def grant_document(grant: Grant, rules: Rules) -> GrantDocument:
    """Return the document of a grant, with the version that `rules` has for it."""
    return {
        "kind": grant.kind,
        **_rule(grant, rules),
        "hardware": grant.hardware,
        "start": grant.start,
        "end": grant.end,
        "hours": [
            {
                "days": hours.days,
                "start": _time_of_day(hours.start),
                "end": _time_of_day(hours.end),
                "zone": hours.zone,
            }
            for hours in grant.hours
        ],
    }


def _time_of_day(moment: time) -> str:
    return moment.isoformat("auto" if moment.second or moment.microsecond else "minutes")


class LimitDocument(_RuleDocument):
    """A limit on how long a booking may last, and on how far ahead it may start."""

    kind: Literal["limit"]
    max_duration: timedelta | None
    max_ahead: timedelta | None
    max_duration_s: float | None
    """This is `max_duration` in seconds."""
    max_ahead_s: float | None
    """This is `max_ahead` in seconds."""


def limit_document(limit: Limit, rules: Rules) -> LimitDocument:
    """Return the document of a limit, with the version that `rules` has for it."""
    return {
        "kind": limit.kind,
        **_rule(limit, rules),
        "max_duration": limit.max_duration,
        "max_ahead": limit.max_ahead,
        "max_duration_s": seconds(limit.max_duration),
        "max_ahead_s": seconds(limit.max_ahead),
    }


class QuotaDocument(_RuleDocument):
    """A cap on the GPUs that are held at once, and on the GPU-hours of a week."""

    kind: Literal["quota"]
    gpus: int | None
    """This many GPUs may be held at once. A MIG slice counts as one."""
    gpu_hours: float | None
    """This many GPU-hours may be booked in each week from Monday to Sunday."""
    pooled: bool
    """If this is true, the audience shares one allowance instead of having one each."""
    exempt_same_day: bool
    """If this is true, a booking of up to 24 hours that starts on the day it is made is exempt."""
    zone: str
    """Days and weeks begin in this time zone."""


def quota_document(quota: Quota, rules: Rules) -> QuotaDocument:
    """Return the document of a quota, with the version that `rules` has for it."""
    return {
        "kind": quota.kind,
        **_rule(quota, rules),
        "gpus": quota.gpus,
        "gpu_hours": quota.gpu_hours,
        "pooled": quota.pooled,
        "exempt_same_day": quota.exempt_same_day,
        "zone": quota.zone,
    }


def rule_document(rule: Rule, rules: Rules) -> GrantDocument | LimitDocument | QuotaDocument:
    """Return the document of a rule of any kind."""
    if isinstance(rule, Grant):
        return grant_document(rule, rules)
    return limit_document(rule, rules) if isinstance(rule, Limit) else quota_document(rule, rules)


class RulesDocument(TypedDict):
    """Everything that the admins have set, with each kind in the order of its names."""

    users: list[UserDocument]
    groups: list[GroupDocument]
    grants: list[GrantDocument]
    limits: list[LimitDocument]
    quotas: list[QuotaDocument]
    versions: Mapping[str, int]
    """This has the version of each item, under a key such as `user:ann` or `grant:nights`."""


def rules_document(rules: Rules) -> RulesDocument:
    """Return the documents of all users, groups and rules together."""
    return {
        "users": [user_document(user, rules) for user in rules.users],
        "groups": [group_document(group, rules) for group in rules.groups],
        "grants": [grant_document(grant, rules) for grant in rules.grants],
        "limits": [limit_document(limit, rules) for limit in rules.limits],
        "quotas": [quota_document(quota, rules) for quota in rules.quotas],
        "versions": rules.versions,
    }


class OutcomeDocument(TypedDict):
    """The result of changing a user, a group or a rule."""

    applied: bool
    """If this is false, nothing has changed. Repeat it with the ids of `cancels` as `cancel`."""
    cancels: list[BookingDocument]
    """The change leaves some part of each of these bookings without a grant."""
    cancelled: list[BookingDocument]
    """The bookings that have lost time. The list is empty unless the change was applied."""
    cuts: list[CutDocument]
    """This says what each booking in `cancels` loses."""
    version: int | None
    """The new version of what was saved."""


def outcome_document(outcome: Outcome) -> OutcomeDocument:
    """Return the document of a change to a user, a group or a rule."""
    cancels = list(map(booking_document, outcome.cancels))
    return {
        "applied": outcome.applied,
        "cancels": cancels,
        "cancelled": cancels if outcome.applied else [],
        "cuts": list(map(cut_document, outcome.cuts)),
        "version": outcome.version,
    }


def read_outcome(document: OutcomeDocument) -> Outcome:
    """Return the outcome that a server's document describes."""
    cancels, cuts = read_bookings(document["cancels"]), tuple(map(read_cut, document["cuts"]))
    return from_keys(Outcome, document, cancels=cancels, cuts=cuts)
