"""The routes for users, groups, grants, limits and quotas."""

from typing import Annotated, TypedDict, TypeVar

from fastapi import Depends, Query

from hive.core import InputError
from hive.reserve.api import requests
from hive.reserve.api.responses import OutcomeDocument, Page
from hive.reserve.domain.requests import Outcome
from hive.reserve.domain.rules import Grant, Group, Limit, Quota, Rules, User
from hive.reserve.server.auth import ADMINS, MEMBERS, authorized_router
from hive.reserve.server.context import Context, DefaultGroups, Key, Version
from hive.reserve.server.pagination import Paged

router = authorized_router("Rules")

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
def get_rules(context: Context) -> Rules:
    """Users, groups, grants, limits and quotas, as they are at one moment, and their versions."""
    return context.calendar.rules.get(context.user)


@router.get("/users", openapi_extra=MEMBERS)
def list_users(context: Context, pager: Paged) -> Page[User]:
    """Only admins see others' mail addresses."""
    return pager.by_place(get_rules(context).users)


@router.put("/users/{name}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def save_user(
    context: Context,
    name: str,
    body: requests.UserBody,
    options: Options,
    default_groups: DefaultGroups = True,
) -> Outcome:
    """Add or replace a user."""
    account = _named(name, body)
    return context.calendar.rules.save(
        context.user, account, default_groups=default_groups, **options
    )


@router.delete("/users/{name}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def remove_user(context: Context, name: str, options: Options) -> Outcome:
    """Their password, sessions and tokens go too."""
    return context.calendar.rules.remove(context.user, "user", name, **options)


@router.get("/groups", openapi_extra=MEMBERS)
def list_groups(context: Context, pager: Paged) -> Page[Group]:
    return pager.by_place(get_rules(context).groups)


@router.put("/groups/{name:path}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def save_group(context: Context, name: str, body: requests.GroupBody, options: Options) -> Outcome:
    return context.calendar.rules.save(context.user, _named(name, body), **options)


@router.delete("/groups/{name:path}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def remove_group(context: Context, name: str, options: Options) -> Outcome:
    return context.calendar.rules.remove(context.user, "group", name, **options)


@router.get("/grants", openapi_extra=MEMBERS)
def list_grants(context: Context, pager: Paged) -> Page[Grant]:
    return pager.by_place(get_rules(context).grants)


@router.put("/grants/{name:path}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def save_grant(context: Context, name: str, body: requests.GrantBody, options: Options) -> Outcome:
    return context.calendar.rules.save(context.user, _named(name, body), **options)


@router.delete("/grants/{name:path}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def remove_grant(context: Context, name: str, options: Options) -> Outcome:
    return context.calendar.rules.remove(context.user, "grant", name, **options)


@router.get("/limits", openapi_extra=MEMBERS)
def list_limits(context: Context, pager: Paged) -> Page[Limit]:
    return pager.by_place(get_rules(context).limits)


@router.put("/limits/{name:path}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def save_limit(context: Context, name: str, body: requests.LimitBody, options: Options) -> Outcome:
    return context.calendar.rules.save(context.user, _named(name, body), **options)


@router.delete("/limits/{name:path}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def remove_limit(context: Context, name: str, options: Options) -> Outcome:
    return context.calendar.rules.remove(context.user, "limit", name, **options)


@router.get("/quotas", openapi_extra=MEMBERS)
def list_quotas(context: Context, pager: Paged) -> Page[Quota]:
    return pager.by_place(get_rules(context).quotas)


@router.put("/quotas/{name:path}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def save_quota(context: Context, name: str, body: requests.QuotaBody, options: Options) -> Outcome:
    return context.calendar.rules.save(context.user, _named(name, body), **options)


@router.delete("/quotas/{name:path}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def remove_quota(context: Context, name: str, options: Options) -> Outcome:
    return context.calendar.rules.remove(context.user, "quota", name, **options)


def _named(name: str, body: Named) -> Named:
    if body.name != name:
        raise InputError(f"The path names {name[:100]!r}, and the body {body.name!r}.")
    return body
