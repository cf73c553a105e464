"""The errors of reserve, most of which a server reports with an HTTP status of their own."""

from hive.core import HiveError, InputError, RefusedError


class NotFoundError(InputError):
    """There is no such booking, job, rule or token."""


class TooLargeError(InputError):
    """A request is larger than its limit."""


class ForbiddenError(RefusedError):
    """The action is allowed only to the owner or to an admin."""


class ConflictError(RefusedError):
    """A change was refused because its target has changed since the caller read it.

    Read the booking, rule, user or group again, and retry with its current version.
    """


class UnauthenticatedError(RefusedError):
    """The request has no valid password, token or link to identify its user."""


class TooManyAttemptsError(RefusedError):
    """Too many wrong passwords or links were tried. `wait_s` says how long to wait."""

    def __init__(self, message: str, *, remedy: str | None = None, wait_s: int = 0) -> None:
        super().__init__(message, remedy=remedy)
        self.wait_s = wait_s


class DatabaseError(HiveError):
    """The database failed or did not answer, so the same call may work later."""


class ServerError(HiveError):
    """The server cannot be reached, or is not a hive server that this client can talk to."""

    code = "server"
