"""Splitting a period into the days, weeks or months of a time zone."""

from datetime import date, datetime, time, timedelta, tzinfo
from itertools import pairwise
from typing import Literal, get_args

from hive.core import InputError
from hive.reserve.domain.spans import Span, moment, tick

MAX_PARTS = 400

Per = Literal["day", "week", "month"]


def split_period(period: Span, per: Per, zone: tzinfo) -> list[Span]:
    """Return the parts in order. They do not overlap, and together they are the period.

    A week begins on Monday. The first and the last part are cut to the period.
    """
    if per not in get_args(Per):
        raise InputError(
            f"A period cannot be split per '{per}'.", remedy="Choose day, week or month."
        )
    start, end = period
    edges, day = [start], moment(start).astimezone(zone).date()
    while edges[-1] < end:
        if len(edges) > MAX_PARTS:
            raise InputError(
                f"The period has more than the limit of {MAX_PARTS} {per}s.",
                remedy="Choose a shorter period, or longer parts.",
            )
        day = _next(day, per)
        # Where the clocks skip midnight, this is the moment at which they do.
        midnight = tick(datetime.combine(day, time(), zone))
        if midnight > edges[-1]:
            edges.append(min(midnight, end))
    return list(pairwise(edges))


def _next(day: date, per: Per) -> date:
    """Return the first date of the day, week or month that follows the one of this date."""
    if per == "month":
        return (day.replace(day=1) + timedelta(days=31)).replace(day=1)
    return day + timedelta(days=7 - day.weekday() if per == "week" else 1)
