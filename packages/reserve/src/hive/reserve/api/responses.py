"""The answers that need a server: pages, nodes, accounts and errors.

The shapes that `--json` can also print from a local calendar are in `api.documents`.
"""

from datetime import datetime
from typing import Generic, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from hive.core import HiveError, HostKeyError, InputError, NodeError, RefusedError, TimedOutError
from hive.reserve.domain.errors import (
    ConflictError,
    ForbiddenError,
    NotFoundError,
    TooLargeError,
    TooManyAttemptsError,
    UnauthenticatedError,
)
from hive.reserve.domain.requests import NoRoomError
from hive.reserve.domain.rules import Role
from hive.reserve.execution.folders import FolderSharing

T = TypeVar("T")

SEE_OPENAPI = "/openapi.json describes every route."
"""The remedy for a route or a key that the server does not know. Clients compare with it."""


class _Document(BaseModel):
    model_config = ConfigDict(
        from_attributes=True,
        json_schema_serialization_defaults_required=True,
        frozen=True,
    )


class Page(_Document, Generic[T]):
    """One page of a list."""

    items: list[T]
    next: str | None = None
    """Send this as `cursor` to get the next page. It is null on the last page."""


class NodeDocument(_Document):
    """A node, as a member reaches it. The server's own key and login are left out."""

    id: str
    name: str
    address: str | None = None
    port: int | None = None
    user: str | None = None
    """Set only if everyone shares one login."""
    jump: str | None = None
    host_key: str | None = None
    peer_address: str | None = None
    labels: tuple[str, ...] = ()
    cluster: str | None = None
    rank: int | None = None
    state: str | None = None
    expires_at: datetime | None = None
    hourly_price: float | None = None
    shared_login: bool = False
    on_server: bool = False
    """True of the machine that the server runs on."""
    retired: bool = False
    """True if the node is only in the calendar's history."""


class Me(_Document):
    """The account of the user who is logged in."""

    name: str
    """Your user name, which is also your Unix name."""
    role: Role
    email: str | None
    groups: tuple[str, ...]


class NewSession(Me):
    """Your account, with the key of the browser session that has just begun."""

    session_key: str
    """Send this in the header Hive-Session-Key, along with the cookie. It is shown only once."""


class ServerInfo(_Document):
    """The server's version, its clock and the ways to get an account on it."""

    version: str
    """The version of the package hivectl-reserve."""
    api_revision: int = 1
    """The server speaks this revision of the API. The first revision lacks this key."""
    now: datetime
    needs_setup: bool
    sign_up: bool
    snapshot_limit_mib: int
    me: Me | None


class Token(_Document):
    """A token for the API or for a calendar feed, without its secret."""

    id: int
    user: str
    label: str
    kind: Literal["api", "feed"]
    created_at: datetime
    expires_at: datetime | None
    last_used_at: datetime | None


class NewToken(Token):
    """A token that has just been created, with its secret."""

    secret: str
    """The secret is shown only once."""


class Invitation(_Document):
    """An open invitation for the user with this Unix name."""

    id: int
    name: str
    expires_at: datetime | None


class NewInvitation(Invitation):
    """An invitation that has just been created, with the link to pass on."""

    token: str
    link: str


class Challenge(_Document):
    """A command that proves that a Unix account is yours."""

    secret: str
    """Keep this private, and send it with the confirmation."""
    command: str
    """Run this on a node, under the Unix account that you claim."""


class WatcherKey(_Document):
    """The public SSH key with which the watcher logs in to the nodes."""

    public_key: str


class SnapshotDigest(_Document):
    """The name under which an uploaded snapshot is stored."""

    digest: str
    """Send this as a job's `work.snapshot`."""


class SharedFolder(_Document):
    """The result of checking whether a job's nodes share your folder."""

    model_config = ConfigDict(json_schema_serialization_defaults_required=False)

    path: str | None
    """Null unless every node that the job may get has proved that it shares the folder."""
    sharing: FolderSharing | None = None
    """Set if all nodes that answered share it. Copy `cwd` and `witnesses` to `work`."""


class Health(_Document):
    """The answer of a healthy server."""

    status: Literal["ok"] = "ok"
    watching: bool
    """True if a watcher is running, in this server or elsewhere."""


class Problem(BaseModel):
    """The cause of an error, and its remedy."""

    code: str
    """This is bad-input, refused, unreachable, host-key, timeout or failed, as with `--json`."""
    message: str
    remedy: str | None
    exit_code: int
    reason: str | None
    """This narrows down the code.

    It is no-room, conflict, forbidden, unauthenticated, too-many-attempts, not-found or too-large.
    """
    fits_at: datetime | None
    """With no-room, this is the first start at which the request would fit, if that is known."""


class Failure(BaseModel):
    """The body of every answer that reports an error."""

    error: Problem


class _ErrorKind(NamedTuple):
    error: type[HiveError]
    status: int
    reason: str | None = None


_KINDS = (  # Each class comes before its base class.
    _ErrorKind(NotFoundError, 404, "not-found"),
    _ErrorKind(TooLargeError, 413, "too-large"),
    _ErrorKind(InputError, 400),
    _ErrorKind(UnauthenticatedError, 401, "unauthenticated"),
    _ErrorKind(ForbiddenError, 403, "forbidden"),
    _ErrorKind(TooManyAttemptsError, 429, "too-many-attempts"),
    _ErrorKind(NoRoomError, 409, "no-room"),
    _ErrorKind(ConflictError, 409, "conflict"),
    _ErrorKind(RefusedError, 409),
    _ErrorKind(HostKeyError, 502),
    _ErrorKind(NodeError, 502),
    _ErrorKind(TimedOutError, 502),
    _ErrorKind(HiveError, 503),
)
_CLASSES = {(kind.error.code, kind.reason): kind.error for kind in _KINDS}


def describe(error: HiveError) -> tuple[int, Failure]:
    """Return the HTTP status and the body that report an error to a client."""
    kind = next(kind for kind in _KINDS if isinstance(error, kind.error))
    problem = Problem(
        code=kind.error.code,
        message=error.message,
        remedy=error.remedy,
        exit_code=kind.error.exit_code,
        reason=kind.reason,
        fits_at=error.fits_at if isinstance(error, NoRoomError) else None,
    )
    return kind.status, Failure(error=problem)


def rebuild(status: int, body: bytes) -> HiveError:
    """Return the error that a server's answer reports, for the client to raise.

    An unknown reason or code from a newer server gives the nearest class that this client has.
    """
    try:
        problem = Failure.model_validate_json(body).error
    except ValidationError:
        return HiveError(
            f"The answer had the status {status}, and is not one that hive gives.",
            remedy="Check the server's address, and any proxy in front of it.",
        )
    kind = _CLASSES.get((problem.code, problem.reason)) or _CLASSES.get((problem.code, None))
    if kind is NoRoomError:
        return NoRoomError(problem.message, remedy=problem.remedy, fits_at=problem.fits_at)
    return (kind or HiveError)(problem.message, remedy=problem.remedy)
