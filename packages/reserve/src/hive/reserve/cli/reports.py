"""The commands that print the usage report and the audit log."""

import enum
from dataclasses import asdict
from typing import Annotated

import typer

from hive.core import format_time
from hive.core.cli import Json, new_app, note, print_json
from hive.reserve.cli.admin_changes import print_listing
from hive.reserve.cli.options import Since, UntilNow, argument, end_from, option
from hive.reserve.cli.session import opened
from hive.reserve.client.clock import read_past_time

app = new_app()


class By(enum.StrEnum):
    """What each row of the usage report stands for."""

    USER = "user"
    GROUP = "group"
    NODE = "node"


class Per(enum.StrEnum):
    """The periods into which the usage report can be split."""

    DAY = "day"
    WEEK = "week"
    MONTH = "month"


class Format(enum.StrEnum):
    """The text formats of the usage report."""

    TABLE = "table"
    CSV = "csv"


@app.command()
def report(
    since: Since = "30d",
    until: UntilNow = None,
    by: Annotated[
        By, option("--by", "user|group|node", "Whether to show a row for each user, group or node.")
    ] = By.USER,
    per: Annotated[
        Per | None,
        option(
            "--per",
            "day|week|month",
            "Split the report into days, weeks or months of your time zone.",
        ),
    ] = None,
    kind: Annotated[
        Format, option("--format", "table|csv", "Print a table, or CSV for a spreadsheet.")
    ] = Format.TABLE,
    as_json: Json = False,
) -> None:
    """Sum up GPU-hours: booked, used, booked but idle, and used without a booking.

    Example: hive reserve report --since 30d --by group --format csv
    """
    from hive.reserve.cli.session import opened
    from hive.reserve.cli.views import reports as report_views
    from hive.reserve.client.library import usage_report

    start = read_past_time(since)
    usage = usage_report(
        *opened(), start, end_from(until, start), by=by.value, per=per.value if per else None
    )
    if as_json:
        report_views.print_as_json(usage)
    elif kind == Format.CSV:
        report_views.print_as_csv(usage)
    else:
        report_views.print_as_table(usage)


@app.command()
def audit(
    subject: Annotated[
        str | None,
        argument(
            "[SUBJECT]",
            "Show only changes to this subject, such as booking:12, user:ann or grant:nights.",
        ),
    ] = None,
    actor: Annotated[
        str | None, option("--user", "NAME", "Show only the changes that this user made.")
    ] = None,
    since: Annotated[
        str | None,
        option("--since", "TIME", "Show only changes since this time, such as 7d or 2030-05-01."),
    ] = None,
    limit: Annotated[
        int,
        typer.Option(
            metavar="COUNT", min=1, help="The most entries to show. The newest are shown."
        ),
    ] = 100,
    as_json: Json = False,
) -> None:
    """Show who changed what, and when.

    Example: hive reserve audit booking:12
    """
    start = None if since is None else read_past_time(since)
    calendar, user = opened()
    entries = calendar.reports.audit(user, subject=subject, actor=actor, since=start, limit=limit)
    if as_json:
        print_json([asdict(entry) for entry in entries])
        return
    rows = [[format_time(e.at), e.user, e.action, e.subject, e.detail or None] for e in entries]
    print_listing("TIME, USER, ACTION, SUBJECT, DETAIL", rows, if_none="No entry matches.")
    if len(entries) == limit:
        note("There may be older entries. Raise --limit to see them.")
