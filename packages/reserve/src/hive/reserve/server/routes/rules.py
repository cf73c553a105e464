"""Users, groups, grants, limits, quotas and maintenance."""

from typing import Annotated, TypedDict, TypeVar

from fastapi import Depends, Query

from hive.core import InputError
from hive.reserve.api import requests
from hive.reserve.api.responses import BlockageDocument, OutcomeDocument, Page
from hive.reserve.domain.requests import MaintenanceImpact, Outcome
from hive.reserve.domain.rules import Grant, Group, Limit, Maintenance, Quota, Rules, User
from hive.reserve.server.gate import ADMINS, MEMBERS, gated_router
from hive.reserve.server.paging import Paged
from hive.reserve.server.visits import DefaultGroups, Here, Key, Version

router = gated_router("Rules")

Named = TypeVar("Named", bound=User | Group | Grant | Limit | Quota)
Cancel = Annotated[
    tuple[int, ...], Query(description="The bookings that this change may cut, by id.")
]


class _Options(TypedDict):
    cancel: tuple[int, ...]
    version: int | None
    key: str | None


async def _options(cancel: Cancel = (), version: Version = None, key: Key = None) -> _Options:
    return _Options(cancel=cancel, version=version, key=key)


Options = Annotated[_Options, Depends(_options)]
"""What every change to a user, a group or a rule takes."""


@router.get("/rules", openapi_extra=MEMBERS)
def get_rules(visit: Here) -> Rules:
    """Users, groups, grants, limits and quotas, as they are at one moment, and their versions."""
    return visit.calendar.rules(visit.user)


@router.get("/users", openapi_extra=MEMBERS)
def list_users(visit: Here, pager: Paged) -> Page[User]:
    """Only admins see others' mail addresses."""
    return pager.by_place(get_rules(visit).users)


@router.put("/users/{name}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def save_user(
    visit: Here,
    name: str,
    body: requests.UserBody,
    options: Options,
    default_groups: DefaultGroups = True,
) -> Outcome:
    """Add or replace a user."""
    account = _named(name, body)
    return visit.calendar.save_user(visit.user, account, default_groups=default_groups, **options)


@router.delete("/users/{name}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def remove_user(visit: Here, name: str, options: Options) -> Outcome:
    """Their password, sessions and tokens go too."""
    return visit.calendar.remove_user(visit.user, name, **options)


@router.get("/groups", openapi_extra=MEMBERS)
def list_groups(visit: Here, pager: Paged) -> Page[Group]:
    return pager.by_place(get_rules(visit).groups)


@router.put("/groups/{name:path}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def save_group(visit: Here, name: str, body: requests.GroupBody, options: Options) -> Outcome:
    return visit.calendar.save_group(visit.user, _named(name, body), **options)


@router.delete("/groups/{name:path}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def remove_group(visit: Here, name: str, options: Options) -> Outcome:
    return visit.calendar.remove_group(visit.user, name, **options)


@router.get("/grants", openapi_extra=MEMBERS)
def list_grants(visit: Here, pager: Paged) -> Page[Grant]:
    return pager.by_place(get_rules(visit).grants)


@router.put("/grants/{name:path}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def save_grant(visit: Here, name: str, body: requests.GrantBody, options: Options) -> Outcome:
    return visit.calendar.save_rule(visit.user, _named(name, body), **options)


@router.delete("/grants/{name:path}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def remove_grant(visit: Here, name: str, options: Options) -> Outcome:
    return visit.calendar.remove_rule(visit.user, "grant", name, **options)


@router.get("/limits", openapi_extra=MEMBERS)
def list_limits(visit: Here, pager: Paged) -> Page[Limit]:
    return pager.by_place(get_rules(visit).limits)


@router.put("/limits/{name:path}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def save_limit(visit: Here, name: str, body: requests.LimitBody, options: Options) -> Outcome:
    return visit.calendar.save_rule(visit.user, _named(name, body), **options)


@router.delete("/limits/{name:path}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def remove_limit(visit: Here, name: str, options: Options) -> Outcome:
    return visit.calendar.remove_rule(visit.user, "limit", name, **options)


@router.get("/quotas", openapi_extra=MEMBERS)
def list_quotas(visit: Here, pager: Paged) -> Page[Quota]:
    return pager.by_place(get_rules(visit).quotas)


@router.put("/quotas/{name:path}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def save_quota(visit: Here, name: str, body: requests.QuotaBody, options: Options) -> Outcome:
    return visit.calendar.save_rule(visit.user, _named(name, body), **options)


@router.delete("/quotas/{name:path}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def remove_quota(visit: Here, name: str, options: Options) -> Outcome:
    return visit.calendar.remove_rule(visit.user, "quota", name, **options)


@router.get("/maintenance", openapi_extra=MEMBERS)
def list_maintenance(visit: Here, pager: Paged) -> Page[BlockageDocument]:
    """Current and coming, by their start."""
    return pager.by_place(visit.calendar.maintenance(visit.user))


@router.post("/maintenance", response_model=BlockageDocument, openapi_extra=ADMINS)
def add_maintenance(
    visit: Here, body: requests.NewMaintenance, key: Key = None, dry_run: bool = False
) -> MaintenanceImpact:
    return visit.calendar.block(
        visit.user,
        body.hardware,
        start=body.start,
        end=body.end,
        reason=body.reason,
        cancel=body.cancel,
        agreed=body.agreed,
        dry_run=dry_run,
        key=key,
    )


@router.delete("/maintenance/{maintenance_id}", openapi_extra=ADMINS)
def end_maintenance(visit: Here, maintenance_id: int, version: Version = None) -> Maintenance:
    return visit.calendar.unblock(visit.user, maintenance_id, version=version)


def _named(name: str, body: Named) -> Named:
    if body.name != name:
        raise InputError(f"The path names {name[:100]!r}, and the body {body.name!r}.")
    return body
