"""Splits a `Match` line into its criteria."""

import functools
from typing import NamedTuple

from hive.core.remote.ssh.config.files import Directive

_WITHOUT_ARGUMENT = ("all", "canonical", "final")


class Criterion(NamedTuple):
    name: str
    argument: str
    negated: bool


@functools.lru_cache(maxsize=4096)
def criteria_of(line: Directive) -> list[Criterion]:
    """Return the criteria in order. An argument may follow a space, an `=`, or both."""
    criteria, words = [], iter(line.words)
    for word in words:
        spelling, equals, attached = word.partition("=")
        name = spelling.lower().removeprefix("!")
        argument: str | None = attached
        if name not in _WITHOUT_ARGUMENT and not attached:
            argument = next(words, "" if equals else None)
            if argument and not equals and argument.startswith("="):
                argument = argument[1:] or next(words, None)
        if argument is None:
            raise line.error(f"Match {spelling} has no value.")
        criteria.append(Criterion(name, argument, spelling.startswith("!")))
    return criteria
