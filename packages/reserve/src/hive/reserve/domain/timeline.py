"""Who holds what in a period, in a form that is quick to send and to draw."""

from dataclasses import dataclass
from datetime import datetime

from typing_extensions import TypedDict

from hive.reserve.domain.nodes import Gpu


class Bar(TypedDict):
    """The GPUs of a booking that have one period. Times are in seconds since 1970."""

    booking: int
    version: int
    user: str
    title: str | None
    start: float
    end: float
    gpus: list[int]


class Blackout(TypedDict):
    """The GPUs that are blocked for a maintenance. Times are in seconds since 1970."""

    maintenance: int
    reason: str | None
    start: float
    end: float | None
    gpus: list[int]


@dataclass(frozen=True, kw_only=True)
class Timeline:
    as_of: datetime
    gpus: list[Gpu]
    """Spans and closures name these by their place in this list."""
    spans: list[Bar]
    closures: list[Blackout]
