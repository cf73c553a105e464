"""The routes for users, groups, grants, limits and quotas."""

from typing import Annotated, TypedDict, TypeVar

from fastapi import Depends, Query

from hive.core import InputError
from hive.reserve.api import requests
from hive.reserve.api.documents.rules import (
    GrantDocument,
    GroupDocument,
    LimitDocument,
    OutcomeDocument,
    QuotaDocument,
    RulesDocument,
    UserDocument,
    outcome_document,
    rules_document,
)
from hive.reserve.api.responses import Page
from hive.reserve.domain.rules import Grant, Group, Limit, Quota, User
from hive.reserve.server.auth import ADMINS, MEMBERS, authorized_router
from hive.reserve.server.context import Context, DefaultGroups, Key, Paged, Version

router = authorized_router("Rules")

Named = TypeVar("Named", bound=User | Group | Grant | Limit | Quota)
Cancel = Annotated[
    tuple[int, ...], Query(description="The change may cut the bookings with these ids.")
]


class _Options(TypedDict):
    cancel: tuple[int, ...]
    version: int | None
    key: str | None


async def _options(cancel: Cancel = (), version: Version = None, key: Key = None) -> _Options:
    return _Options(cancel=cancel, version=version, key=key)


Options = Annotated[_Options, Depends(_options)]
"""The parameters that every change to a user, a group or a rule takes."""


@router.get("/rules", openapi_extra=MEMBERS)
def get_rules(context: Context) -> RulesDocument:
    """Get all users, groups, grants, limits and quotas, as they are at one moment."""
    return rules_document(context.calendar.rules.get(context.user))


@router.get("/users", openapi_extra=MEMBERS)
def list_users(context: Context, pager: Paged) -> Page[UserDocument]:
    """List the users.

    Only admins see other users' mail addresses.
    """
    return pager.by_position(get_rules(context)["users"])


@router.put("/users/{name}", openapi_extra=ADMINS)
def save_user(
    context: Context,
    name: str,
    body: requests.UserBody,
    options: Options,
    default_groups: DefaultGroups = True,
) -> OutcomeDocument:
    """Add or replace a user."""
    account = _named(name, body)
    outcome = context.calendar.rules.save(
        context.user, account, default_groups=default_groups, **options
    )
    return outcome_document(outcome)


@router.delete("/users/{name}", openapi_extra=ADMINS)
def remove_user(context: Context, name: str, options: Options) -> OutcomeDocument:
    """Remove a user, together with their password, sessions and tokens."""
    return outcome_document(context.calendar.rules.remove(context.user, "user", name, **options))


@router.get("/groups", openapi_extra=MEMBERS)
def list_groups(context: Context, pager: Paged) -> Page[GroupDocument]:
    """List the groups and their members."""
    return pager.by_position(get_rules(context)["groups"])


@router.put("/groups/{name:path}", openapi_extra=ADMINS)
def save_group(
    context: Context, name: str, body: requests.GroupBody, options: Options
) -> OutcomeDocument:
    """Add or replace a group."""
    outcome = context.calendar.rules.save(context.user, _named(name, body), **options)
    return outcome_document(outcome)


@router.delete("/groups/{name:path}", openapi_extra=ADMINS)
def remove_group(context: Context, name: str, options: Options) -> OutcomeDocument:
    """Remove a group."""
    return outcome_document(context.calendar.rules.remove(context.user, "group", name, **options))


@router.get("/grants", openapi_extra=MEMBERS)
def list_grants(context: Context, pager: Paged) -> Page[GrantDocument]:
    """List the grants, which say who may book which GPUs, and when."""
    return pager.by_position(get_rules(context)["grants"])


@router.put("/grants/{name:path}", openapi_extra=ADMINS)
def save_grant(
    context: Context, name: str, body: requests.GrantBody, options: Options
) -> OutcomeDocument:
    """Add or replace a grant."""
    outcome = context.calendar.rules.save(context.user, _named(name, body), **options)
    return outcome_document(outcome)


@router.delete("/grants/{name:path}", openapi_extra=ADMINS)
def remove_grant(context: Context, name: str, options: Options) -> OutcomeDocument:
    """Remove a grant."""
    return outcome_document(context.calendar.rules.remove(context.user, "grant", name, **options))


@router.get("/limits", openapi_extra=MEMBERS)
def list_limits(context: Context, pager: Paged) -> Page[LimitDocument]:
    """List the limits on how long a booking may last, and how far ahead it may start."""
    return pager.by_position(get_rules(context)["limits"])


@router.put("/limits/{name:path}", openapi_extra=ADMINS)
def save_limit(
    context: Context, name: str, body: requests.LimitBody, options: Options
) -> OutcomeDocument:
    """Add or replace a limit."""
    outcome = context.calendar.rules.save(context.user, _named(name, body), **options)
    return outcome_document(outcome)


@router.delete("/limits/{name:path}", openapi_extra=ADMINS)
def remove_limit(context: Context, name: str, options: Options) -> OutcomeDocument:
    """Remove a limit."""
    return outcome_document(context.calendar.rules.remove(context.user, "limit", name, **options))


@router.get("/quotas", openapi_extra=MEMBERS)
def list_quotas(context: Context, pager: Paged) -> Page[QuotaDocument]:
    """List the quotas on GPUs at once, and on GPU-hours a week."""
    return pager.by_position(get_rules(context)["quotas"])


@router.put("/quotas/{name:path}", openapi_extra=ADMINS)
def save_quota(
    context: Context, name: str, body: requests.QuotaBody, options: Options
) -> OutcomeDocument:
    """Add or replace a quota."""
    outcome = context.calendar.rules.save(context.user, _named(name, body), **options)
    return outcome_document(outcome)


@router.delete("/quotas/{name:path}", openapi_extra=ADMINS)
def remove_quota(context: Context, name: str, options: Options) -> OutcomeDocument:
    """Remove a quota."""
    return outcome_document(context.calendar.rules.remove(context.user, "quota", name, **options))


def _named(name: str, body: Named) -> Named:
    if body.name != name:
        raise InputError(f"The path names {name[:100]!r}, and the body {body.name!r}.")
    return body
