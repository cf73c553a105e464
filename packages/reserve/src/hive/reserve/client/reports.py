"""Usage reports in this machine's time zone, for the command line and the library."""

from datetime import datetime

from hive.core import InputError
from hive.reserve.api.protocol import AnyCalendar
from hive.reserve.clock import local_zone_name
from hive.reserve.domain.reports import By, Per, Report


def usage_report(
    calendar: AnyCalendar,
    user: str,
    start: datetime,
    end: datetime | None,
    *,
    by: By,
    per: Per | None,
) -> Report:
    """Return the usage of a period, and with `per` that of each of its local days or the like."""
    if not (zone := local_zone_name() if per else "UTC"):
        raise InputError(
            f"This machine's time zone has no name, so a report cannot be split per {per}.",
            remedy="Set TZ to one like Europe/Warsaw.",
        )
    return calendar.watching.report(user, start=start, end=end, by=by, per=per, zone=zone)
