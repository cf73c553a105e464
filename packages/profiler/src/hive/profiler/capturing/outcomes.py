"""Work on many hosts at once, where one that fails does not stop the rest."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar

from hive.core import HiveError

T = TypeVar("T")


async def outcomes_of(work: Iterable[Awaitable[T]]) -> list[T | HiveError]:
    """Lets everything settle before a cancellation or a bug is raised, so each can clean up."""
    outcomes: list[T | HiveError] = []
    for outcome in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(outcome, BaseException) and not isinstance(outcome, HiveError):
            raise outcome
        outcomes.append(outcome)
    return outcomes
