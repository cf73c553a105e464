"""What a route is given: the server's parts, and who is asking."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Annotated, cast

from fastapi import Depends, Header, Query, Request

from hive.core import InputError, selector_kinds
from hive.reserve.api import IDEMPOTENCY_KEY
from hive.reserve.domain.accounts import Credential
from hive.reserve.domain.errors import UnauthenticatedError
from hive.reserve.server.concurrency import RequestLimits
from hive.reserve.server.rate_limit import LoginRateLimiter
from hive.reserve.server.request_body import LargeBodies
from hive.reserve.service.calendar import LocalCalendar
from hive.reserve.settings import ReserveSettings
from hive.reserve.watcher.context import WatcherHealth

MAX_SELECTORS_LENGTH = 64 * 1024


@dataclass(frozen=True)
class AppState:
    calendar: LocalCalendar
    settings: ReserveSettings
    watcher_health: WatcherHealth | None = None
    """The health of the watcher in this process, if there is one."""
    attempts: LoginRateLimiter = field(default_factory=LoginRateLimiter)
    limits: RequestLimits = field(default_factory=RequestLimits)
    large_bodies: LargeBodies = field(default_factory=LargeBodies)
    """Snapshots and imports."""


@dataclass(frozen=True)
class RequestContext:
    app_state: AppState
    request: Request
    presented: Credential | None
    """The valid token or session that came with the request."""

    @property
    def calendar(self) -> LocalCalendar:
        return self.app_state.calendar

    @property
    def credential(self) -> Credential:
        return self.require_login()

    def require_login(self) -> Credential:
        if not self.presented:
            raise UnauthenticatedError(
                "You are not logged in, or your login has ended.",
                remedy="Log in with `hive reserve login`.",
            )
        return self.presented

    @property
    def user(self) -> str:
        return self.credential.user

    @property
    def base_url(self) -> str:
        return self.app_state.settings.serve.url or str(self.request.base_url).rstrip("/")

    def attempt(self, name: str | None = None) -> AbstractContextManager[None]:
        """Around whatever checks a password, a link or a proof."""
        client = self.request.client
        return self.app_state.attempts.counting(client.host if client else "", name)


async def _request_context(request: Request) -> RequestContext:
    return cast(RequestContext, request.state.context)


Context = Annotated[RequestContext, Depends(_request_context)]
Key = Annotated[
    str | None,
    Header(alias=IDEMPOTENCY_KEY, description="Repeats with this key take effect only once."),
]
Version = Annotated[
    int | None,
    Query(ge=0, description="Refuse unless it is at this version. 0 means that it does not exist."),
]
DefaultGroups = Annotated[
    bool, Query(description="Whether a new user also joins the default groups.")
]
Selectors = Annotated[tuple[str, ...], Query(description="Such as gpu[01-04], @a100 or gpu01/0.")]


def check_selectors(*lists: Sequence[str]) -> None:
    """A plugin would resolve `run:ID` or `job:7` as the server's own Unix user."""
    text = ",".join(selector for selectors in lists for selector in selectors)
    if len(text) > MAX_SELECTORS_LENGTH:
        raise InputError(
            f"The selectors are past the limit of {MAX_SELECTORS_LENGTH:,} characters."
        )
    if ":" in text and (kind := next((k for k in selector_kinds() if f"{k}:" in text), None)):
        raise InputError(
            f"The server does not take '{kind}:' selectors.", remedy="Name the nodes or the GPUs."
        )
