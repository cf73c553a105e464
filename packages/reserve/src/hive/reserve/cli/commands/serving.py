"""The watcher, and what it finds."""

import enum
from pathlib import Path
from typing import Annotated

import typer

from hive.core import InputError
from hive.core.cli import Except, Json, On, Yes, new_app
from hive.reserve.cli.options import end_from, option
from hive.reserve.clock import read_past_time

app = new_app()

Since = Annotated[str, typer.Option(metavar="TIME", help="From then on: 7d, mon or 2030-05-01.")]
Until = Annotated[str | None, option("--until", "TIME", "By default, now.")]


class By(enum.StrEnum):
    USER = "user"
    GROUP = "group"
    NODE = "node"


class Per(enum.StrEnum):
    DAY = "day"
    WEEK = "week"
    MONTH = "month"


class Format(enum.StrEnum):
    TABLE = "table"
    CSV = "csv"


@app.command()
def serve(
    host: Annotated[
        str | None, option("--host", "ADDRESS", "By default 127.0.0.1. 0.0.0.0 is every address.")
    ] = None,
    port: Annotated[
        int | None, option("--port", "PORT", "By default 8000. 0 is any that is free.")
    ] = None,
    url: Annotated[
        str | None, option("--url", "URL", "Where users reach it, if that is through a proxy.")
    ] = None,
    tls_certificate: Annotated[
        Path | None, option("--tls-certificate", "FILE", "Serve HTTPS with this chain, in PEM.")
    ] = None,
    tls_key: Annotated[Path | None, option("--tls-key", "FILE", "The certificate's key.")] = None,
    watch_only: Annotated[
        bool, option("--watch-only", None, "Watch and run jobs, but open no port.")
    ] = False,
    reset_password: Annotated[
        str | None,
        option("--reset-password", "USER", "Only print a link that sets the user's password."),
    ] = None,
) -> None:
    """Serve the web app and the API, watch the GPUs and run jobs, until Ctrl-C or SIGTERM.

    A calendar has one watcher at a time. A second one stands by, and takes over if the first stops.

    Example: hive reserve serve --port 8000
    """
    from hive.reserve.cli import serving

    tls = {"tls_certificate": tls_certificate, "tls_key": tls_key}
    options = {"host": host, "port": port, "url": url, **tls}
    given = {key: value for key, value in options.items() if value is not None}
    if reset_password is not None:
        serving.print_invitation(reset_password, given)
    elif not watch_only:
        serving.serve_until_stopped(given)
    elif given:
        flag = min(given).replace("_", "-")
        raise InputError(f"--watch-only opens no port, so --{flag} is of no use.")
    else:
        serving.watch_until_stopped()


@app.command()
def authorize(
    on: On = None,
    exclude: Except = None,
    remove: Annotated[bool, option("--remove", None, "Take the key out again.")] = False,
    only_print: Annotated[
        bool, option("--print", None, "Only print the line for authorized_keys.")
    ] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Let the watcher log in as you, to start your jobs and to warn you.

    It adds the watcher's key to your ~/.ssh/authorized_keys on each node, which needs no root.

    Example: hive reserve authorize --on @a100
    """
    from hive.reserve.cli import authorizing

    if only_print and (remove or on or exclude):
        raise InputError("--print acts on no node, so it goes without --on, --except and --remove.")
    if only_print:
        authorizing.print_key(as_json=as_json)
    else:
        authorizing.authorize(on, exclude, remove=remove, yes=yes, as_json=as_json)


@app.command()
def report(
    since: Since = "30d",
    until: Until = None,
    by: Annotated[By, option("--by", "user|group|node", "What gets a row.")] = By.USER,
    per: Annotated[
        Per | None, option("--per", "day|week|month", "Split the period, in your time zone.")
    ] = None,
    kind: Annotated[
        Format, option("--format", "table|csv", "For people, or a spreadsheet.")
    ] = Format.TABLE,
    as_json: Json = False,
) -> None:
    """Sum up GPU-hours: booked, used, booked but idle, and used without a booking.

    Example: hive reserve report --since 30d --by group --format csv
    """
    from hive.reserve.cli import usage
    from hive.reserve.cli.session import opened
    from hive.reserve.client.reports import usage_report

    start = read_past_time(since)
    found = usage_report(
        *opened(), start, end_from(until, start), by=by.value, per=per.value if per else None
    )
    if as_json:
        usage.print_as_json(found)
    elif kind == Format.CSV:
        usage.print_as_csv(found)
    else:
        usage.print_as_table(found)


@app.command()
def history(
    since: Since = "24h",
    until: Until = None,
    on: On = None,
    exclude: Except = None,
    as_json: Json = False,
) -> None:
    """Show what the watcher has seen on each GPU.

    Example: hive reserve history --since 7d --on gpu01
    """
    from hive.reserve.cli import findings

    start = read_past_time(since)
    findings.show_history(on, exclude, start, end_from(until, start), as_json=as_json)


@app.command()
def notices(
    everyone: Annotated[bool, option("--all -a", None, "Everyone's, for an admin.")] = False,
    limit: Annotated[int, typer.Option(metavar="COUNT", help="The newest so many.")] = 50,
    test: Annotated[bool, option("--test", None, "Try the mail server and webhooks.")] = False,
    as_json: Json = False,
) -> None:
    """List your warnings and reminders, and whether they were delivered.

    Example: hive reserve notices --all
    """
    from hive.reserve.cli import findings

    if test:
        findings.try_notice(as_json=as_json)
    else:
        findings.show_notices(everyone=everyone, limit=limit, as_json=as_json)
