"""Users, groups, grants, limits, quotas and maintenance."""

from typing import Annotated, TypeVar

from fastapi import Query

from hive.core import InputError
from hive.reserve.api import bodies
from hive.reserve.api.documents import BlockageDocument, OutcomeDocument, Page
from hive.reserve.domain.rules import Grant, Group, Limit, Maintenance, Quota, Rules, User
from hive.reserve.server.gate import ADMINS, MEMBERS, gated_router
from hive.reserve.server.paging import Paged
from hive.reserve.server.visits import Here, Key
from hive.reserve.service.values import Blockage, Outcome

router = gated_router("Rules")

Named = TypeVar("Named", bound=User | Group | Grant | Limit | Quota)
Cancel = Annotated[
    tuple[int, ...], Query(description="The bookings that this change may cancel, by id.")
]


@router.get("/rules", openapi_extra=MEMBERS)
def get_rules(visit: Here) -> Rules:
    """Users, groups, grants, limits and quotas, as they are at one moment."""
    return visit.calendar.rules(visit.user)


@router.get("/users", openapi_extra=MEMBERS)
def list_users(visit: Here, pager: Paged) -> Page[User]:
    """Only admins see others' mail addresses."""
    return pager.by_place(get_rules(visit).users)


@router.put("/users/{name}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def save_user(visit: Here, name: str, body: bodies.UserBody, cancel: Cancel = ()) -> Outcome:
    """Add or replace one. A new one also joins the default groups."""
    return visit.calendar.save_user(visit.user, _named(name, body), cancel=cancel)


@router.delete("/users/{name}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def remove_user(visit: Here, name: str, cancel: Cancel = ()) -> Outcome:
    """Their password, sessions and tokens go too."""
    return visit.calendar.remove_user(visit.user, name, cancel=cancel)


@router.get("/groups", openapi_extra=MEMBERS)
def list_groups(visit: Here, pager: Paged) -> Page[Group]:
    return pager.by_place(get_rules(visit).groups)


@router.put("/groups/{name:path}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def save_group(visit: Here, name: str, body: bodies.GroupBody, cancel: Cancel = ()) -> Outcome:
    return visit.calendar.save_group(visit.user, _named(name, body), cancel=cancel)


@router.delete("/groups/{name:path}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def remove_group(visit: Here, name: str, cancel: Cancel = ()) -> Outcome:
    return visit.calendar.remove_group(visit.user, name, cancel=cancel)


@router.get("/grants", openapi_extra=MEMBERS)
def list_grants(visit: Here, pager: Paged) -> Page[Grant]:
    return pager.by_place(get_rules(visit).grants)


@router.put("/grants/{name:path}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def save_grant(visit: Here, name: str, body: bodies.GrantBody, cancel: Cancel = ()) -> Outcome:
    return visit.calendar.save_rule(visit.user, _named(name, body), cancel=cancel)


@router.delete("/grants/{name:path}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def remove_grant(visit: Here, name: str, cancel: Cancel = ()) -> Outcome:
    return visit.calendar.remove_rule(visit.user, "grant", name, cancel=cancel)


@router.get("/limits", openapi_extra=MEMBERS)
def list_limits(visit: Here, pager: Paged) -> Page[Limit]:
    return pager.by_place(get_rules(visit).limits)


@router.put("/limits/{name:path}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def save_limit(visit: Here, name: str, body: bodies.LimitBody, cancel: Cancel = ()) -> Outcome:
    return visit.calendar.save_rule(visit.user, _named(name, body), cancel=cancel)


@router.delete("/limits/{name:path}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def remove_limit(visit: Here, name: str, cancel: Cancel = ()) -> Outcome:
    return visit.calendar.remove_rule(visit.user, "limit", name, cancel=cancel)


@router.get("/quotas", openapi_extra=MEMBERS)
def list_quotas(visit: Here, pager: Paged) -> Page[Quota]:
    return pager.by_place(get_rules(visit).quotas)


@router.put("/quotas/{name:path}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def save_quota(visit: Here, name: str, body: bodies.QuotaBody, cancel: Cancel = ()) -> Outcome:
    return visit.calendar.save_rule(visit.user, _named(name, body), cancel=cancel)


@router.delete("/quotas/{name:path}", response_model=OutcomeDocument, openapi_extra=ADMINS)
def remove_quota(visit: Here, name: str, cancel: Cancel = ()) -> Outcome:
    return visit.calendar.remove_rule(visit.user, "quota", name, cancel=cancel)


@router.get("/maintenance", openapi_extra=MEMBERS)
def list_maintenance(visit: Here, pager: Paged) -> Page[BlockageDocument]:
    """Current and coming, by their start."""
    return pager.by_place(visit.calendar.maintenance(visit.user))


@router.post("/maintenance", response_model=BlockageDocument, openapi_extra=ADMINS)
def add_maintenance(
    visit: Here, body: bodies.NewMaintenance, key: Key = None, dry_run: bool = False
) -> Blockage:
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
def end_maintenance(visit: Here, maintenance_id: int) -> Maintenance:
    return visit.calendar.unblock(visit.user, maintenance_id)


def _named(name: str, body: Named) -> Named:
    if body.name != name:
        raise InputError(f"The path names {name[:100]!r}, and the body {body.name!r}.")
    return body
