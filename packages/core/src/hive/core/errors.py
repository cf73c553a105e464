"""hive's exception classes. Each has an error code for `--json` and an exit status."""

import difflib
from collections.abc import Iterable


class HiveError(Exception):
    """The base of every error that hive raises on purpose.

    Args:
        message: A sentence that names the cause.
        remedy: A sentence that says what the user can do about it.

    Attributes:
        code: The error's name in `--json` output.
        exit_code: The exit status of a command that fails with this error.
    """

    code = "failed"
    exit_code = 1

    def __init__(self, message: str, *, remedy: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.message}\n{self.remedy}" if self.remedy else self.message

    @property
    def one_line(self) -> str:
        """The message and the remedy, joined on one line."""
        return " ".join(str(self).splitlines())


class InputError(HiveError):
    """An argument, a setting or a file is wrong."""

    code = "bad-input"
    exit_code = 2


class RefusedError(HiveError):
    """Nothing is free, or a rule forbids the request."""

    code = "refused"
    exit_code = 3


class NodeError(HiveError):
    """A node cannot be reached, refused the login, or was lost."""

    code = "unreachable"


class UnreachableError(NodeError):
    """A node did not answer, or its connection was lost. It did not refuse the login."""


class HostKeyError(NodeError):
    """A node's host key is not the one that was pinned."""

    code = "host-key"


class TimedOutError(HiveError):
    """A command passed its time limit and was ended."""

    code = "timeout"


class NotStartedError(HiveError):
    """A run could not be started on any of its targets."""

    code = "not-started"
    exit_code = 125


class DamagedDataError(HiveError):
    """Data that hive stored cannot be understood."""


class NewerFormatError(HiveError):
    """Data was stored by a newer version of hive, in a format that this one cannot read."""


def did_you_mean(word: str, choices: Iterable[str]) -> str | None:
    """Suggest the choice that a misspelt word most resembles, ignoring case.

    Args:
        word: What the user typed.
        choices: The valid words.

    Returns:
        A remedy such as "Did you mean 'list'?", or None if no choice is similar.
    """
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f"Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else None
