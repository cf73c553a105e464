"""A `HiveError` on its way to a client, which raises the same again."""

from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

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


class Problem(BaseModel, use_attribute_docstrings=True):
    code: str
    """As `--json` gives it: bad-input, refused, unreachable, host-key, timeout or failed."""
    message: str
    remedy: str | None
    exit_code: int
    reason: str | None
    """no-room, conflict, forbidden, unauthenticated, too-many-attempts, not-found or too-large."""
    fits_at: datetime | None
    """With no-room, the first start at which it would fit, if that is known."""


class Failure(BaseModel):
    error: Problem


class _Kind(NamedTuple):
    error: type[HiveError]
    status: int
    reason: str | None = None


_KINDS = (  # Each before its base.
    _Kind(NotFoundError, 404, "not-found"),
    _Kind(TooLargeError, 413, "too-large"),
    _Kind(InputError, 400),
    _Kind(UnauthenticatedError, 401, "unauthenticated"),
    _Kind(ForbiddenError, 403, "forbidden"),
    _Kind(TooManyAttemptsError, 429, "too-many-attempts"),
    _Kind(NoRoomError, 409, "no-room"),
    _Kind(ConflictError, 409, "conflict"),
    _Kind(RefusedError, 409),
    _Kind(HostKeyError, 502),
    _Kind(NodeError, 502),
    _Kind(TimedOutError, 502),
    _Kind(HiveError, 503),
)
_CLASSES = {(kind.error.code, kind.reason): kind.error for kind in _KINDS}


def describe(error: HiveError) -> tuple[int, Failure]:
    """The status and the body."""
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
    """A reason or a code from a newer server gives the nearest class that this client has."""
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
