"""The parameters that routes share: the server's state, the caller, and pagination.

A page's cursor is the id of the previous page's last item, or else a position in the list.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Annotated, Any, Protocol, TypeVar, cast

from fastapi import Depends, Header, Query, Request

from hive.core import InputError, selector_kinds
from hive.reserve.api import IDEMPOTENCY_KEY
from hive.reserve.api.responses import Page
from hive.reserve.domain.accounts import Credential
from hive.reserve.domain.errors import UnauthenticatedError
from hive.reserve.server.concurrency import RequestLimits
from hive.reserve.server.rate_limit import LoginRateLimiter
from hive.reserve.server.request_body import LargeBodies
from hive.reserve.service.calendar import LocalCalendar
from hive.reserve.settings import ReserveSettings
from hive.reserve.watcher.context import WatcherHealth

MAX_SELECTORS_LENGTH = 64 * 1024
USUAL_SIZE, LARGEST_SIZE = 100, 1000

Numbered = TypeVar("Numbered", bound="_HasId")


@dataclass(frozen=True)
class AppState:
    """The parts of the server that outlive a request."""

    calendar: LocalCalendar
    settings: ReserveSettings
    watcher_health: WatcherHealth | None = None
    """The health of the watcher in this process, if there is one."""
    attempts: LoginRateLimiter = field(default_factory=LoginRateLimiter)
    limits: RequestLimits = field(default_factory=RequestLimits)
    large_bodies: LargeBodies = field(default_factory=LargeBodies)
    """This receives snapshots and imports."""


@dataclass(frozen=True)
class RequestContext:
    """One request, with its caller and the server's state."""

    app_state: AppState
    request: Request
    presented: Credential | None
    """The valid token or session that came with the request."""

    @property
    def calendar(self) -> LocalCalendar:
        """Return the calendar that the server serves."""
        return self.app_state.calendar

    @property
    def credential(self) -> Credential:
        """Return the caller's token or session, which must be valid."""
        return self.require_login()

    def require_login(self) -> Credential:
        """Return the caller's token or session, or raise `UnauthenticatedError`."""
        if not self.presented:
            raise UnauthenticatedError(
                "You are not logged in, or your login has ended.",
                remedy="Log in with `hive reserve login`.",
            )
        return self.presented

    @property
    def user(self) -> str:
        """Return the name of the caller, who must be logged in."""
        return self.credential.user

    @property
    def base_url(self) -> str:
        """Return the server's public address, from the settings or else from the request."""
        return self.app_state.settings.serve.url or str(self.request.base_url).rstrip("/")

    def attempt(self, name: str | None = None) -> AbstractContextManager[None]:
        """Rate-limit a block that checks a password, a link or a proof."""
        client = self.request.client
        return self.app_state.attempts.counting(client.host if client else "", name)


async def _request_context(request: Request) -> RequestContext:
    return cast(RequestContext, request.state.context)


Context = Annotated[RequestContext, Depends(_request_context)]
Key = Annotated[
    str | None,
    Header(
        alias=IDEMPOTENCY_KEY, description="Requests that repeat this key take effect only once."
    ),
]
Version = Annotated[
    int | None,
    Query(
        ge=0,
        description="Refuse unless the item is at this version. 0 means that it does not exist.",
    ),
]
DefaultGroups = Annotated[
    bool, Query(description="If this is true, a new user also joins the default groups.")
]
Selectors = Annotated[
    tuple[str, ...], Query(description="These are selectors, such as gpu[01-04], @a100 or gpu01/0.")
]


def check_selectors(*lists: Sequence[str]) -> None:
    """Refuse selectors that are too long, or that name a kind, such as `run:ID` or `job:7`.

    A plugin would resolve those as the server's own Unix user.
    """
    text = ",".join(selector for selectors in lists for selector in selectors)
    if len(text) > MAX_SELECTORS_LENGTH:
        raise InputError(
            f"The selectors are past the limit of {MAX_SELECTORS_LENGTH:,} characters."
        )
    if ":" in text and (kind := next((k for k in selector_kinds() if f"{k}:" in text), None)):
        raise InputError(
            f"The server does not take '{kind}:' selectors.", remedy="Name the nodes or the GPUs."
        )


def _unchanged(item: object) -> object:
    return item


class _HasId(Protocol):
    @property
    def id(self) -> int:
        """Return the number by which the list is ordered."""


@dataclass(frozen=True)
class Pager:
    """The `limit` and `cursor` of a request, which select one page of a list."""

    limit: int
    cursor: int | None

    @property
    def wanted(self) -> int:
        """Return how many items to fetch. One more than a page tells whether another follows."""
        return self.limit + 1

    @property
    def after(self) -> int:
        """Return the id that all the items of this page are above."""
        return self.cursor or 0

    def cut(
        self, following: Sequence[Numbered], document: Callable[[Numbered], object] = _unchanged
    ) -> Page[Any]:
        """Return the first page of the items that follow the cursor, each as its `document`."""
        items = following[: self.limit]
        cursor = str(items[-1].id) if following[self.limit :] else None
        return Page(items=list(map(document, items)), next=cursor)

    def by_id(self, items: Sequence[_HasId]) -> Page[Any]:
        """Return a page of a whole list by id, so that adding or removing items shifts no other."""
        return self.cut([item for item in items if item.id > self.after])

    def by_position(self, items: Sequence[object]) -> Page[Any]:
        """Return a page of a whole list, for items that have no numeric id."""
        start = self.cursor or 0
        end = start + self.limit
        return Page(items=list(items[start:end]), next=str(end) if end < len(items) else None)


def single_page(items: Iterable[object]) -> Page[Any]:
    """Return all the items as one page, for a list whose length the request itself has set."""
    return Page(items=list(items))


async def _pager(
    limit: Annotated[int, Query(ge=1, le=LARGEST_SIZE)] = USUAL_SIZE,
    cursor: Annotated[
        str | None, Query(pattern="^[0-9]{1,9}$", description="Send the previous page's `next`.")
    ] = None,
) -> Pager:
    return Pager(limit, int(cursor) if cursor else None)


Paged = Annotated[Pager, Depends(_pager)]
