"""The calendar of one command."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from hive.core.cli import note
from hive.reserve.cli import wording

if TYPE_CHECKING:
    from hive.reserve.service.calendar import Calendar


@functools.cache
def opened() -> tuple[Calendar, str]:
    """The calendar, and the user who acts on it."""
    from hive.reserve.wiring import current_user, open_calendar

    return open_calendar(), current_user()


def name_calendar() -> None:
    note(wording.calendar_name(opened()[0].name()))
