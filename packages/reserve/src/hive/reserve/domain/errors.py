"""The errors that a server answers with a status of their own."""

from hive.core import HiveError, InputError, RefusedError


class NotFoundError(InputError):
    """There is no such booking, job, rule or token."""


class TooLargeError(InputError):
    """A request is past the limit of its size."""


class ForbiddenError(RefusedError):
    """It is someone else's, or only for admins."""


class ConflictError(RefusedError):
    """What was to be changed is no longer at the version that the caller read."""


class UnauthenticatedError(RefusedError):
    """No valid password, token or link says who is asking."""


class TooManyAttemptsError(RefusedError):
    """Too many passwords or links were wrong."""

    def __init__(self, message: str, *, remedy: str | None = None, wait_s: int = 0) -> None:
        super().__init__(message, remedy=remedy)
        self.wait_s = wait_s


class DatabaseError(HiveError):
    """The database failed or did not answer, so the same call may work later."""


class ServerError(HiveError):
    """The server cannot be reached, or what answers is not one that this hive can talk to."""

    code = "server"
