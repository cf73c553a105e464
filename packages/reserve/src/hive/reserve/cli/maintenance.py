"""The commands that list, add and end maintenance, which blocks GPUs from being booked."""

from datetime import UTC, datetime
from functools import partial
from typing import Annotated

from hive.core import InputError, parse_duration, plural
from hive.core.cli import (
    DryRun,
    Except,
    Json,
    On,
    Yes,
    confirm,
    note,
    print_json,
    print_line,
    progress,
)
from hive.reserve.api.documents import for_cli
from hive.reserve.api.documents.bookings import maintenance_document
from hive.reserve.cli.admin_changes import (
    cancellation_prompt,
    describe_losses,
    group_listing,
    print_listing,
)
from hive.reserve.cli.options import (
    At,
    For,
    IfVersion,
    Until,
    argument,
    check_one_end,
    end_from,
    option,
    time_from,
)
from hive.reserve.cli.session import opened
from hive.reserve.cli.views import sentences
from hive.reserve.domain.requests import MaintenanceImpact
from hive.reserve.domain.rules import Maintenance


def _list_maintenance(as_json: bool) -> None:
    calendar, user = opened()
    impacts, gpus, nodes = (
        calendar.maintenance.list(user),
        calendar.nodes.gpus(user),
        calendar.nodes.names(user),
    )
    if as_json:
        print_json(for_cli([maintenance_document(impact) for impact in impacts]))
        return
    rows = [
        [
            impact.maintenance.id,
            sentences.hardware(impact.maintenance.hardware, gpus, nodes),
            sentences.period(impact.maintenance.start, impact.maintenance.end),
            ", ".join(f"{hit.id} ({hit.user})" for hit in impact.hits) or None,
            impact.maintenance.reason,
        ]
        for impact in impacts
    ]
    print_listing("ID, GPUS, WHEN, AFFECTED BOOKINGS, REASON", rows, if_none="Nothing is blocked.")


maintenance = group_listing(
    "Block GPUs or nodes, and see which bookings that affects.\n\n"
    "Example: hive reserve maintenance add --on gpu01 --for 2h",
    _list_maintenance,
)


@maintenance.command("add")
def add_maintenance(
    on: On = None,
    exclude: Except = None,
    at: At = None,
    duration: For = None,
    until: Until = None,
    reason: Annotated[
        str | None, option("--reason", "TEXT", "The reason that users are shown.")
    ] = None,
    cancel: Annotated[
        bool, option("--cancel", None, "Cancel the booked time that overlaps the maintenance.")
    ] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Block GPUs or nodes for a time, or until you end it.

    Example: hive reserve maintenance add --on gpu01 --at "sat 8:00" --for 4h --reason driver
    """
    if not on:
        raise InputError("Say what to block.", remedy="Add --on gpu01, --on gpu01/3 or --on all.")
    start, end = _period(at, duration, until)
    calendar, user = opened()
    with progress("Reading the GPUs"):
        hardware = calendar.nodes.hardware(user, tuple(on), tuple(exclude or ()))

    create = partial(
        calendar.maintenance.create, user, hardware, start=start, end=end, reason=reason
    )
    impact = create(cancel=cancel, agreed=None if yes else (), dry_run=dry_run)
    while not (impact.applied or dry_run):
        note(describe_losses(impact.hits, impact.cuts))
        confirm(cancellation_prompt(impact.hits), yes=yes)
        impact = create(cancel=True, agreed=[hit.id for hit in impact.hits])
    if as_json:
        print_json(for_cli(maintenance_document(impact)))
    else:
        _print_impact(impact, cancel=cancel, dry_run=dry_run)


def _period(
    at: str | None, duration: str | None, until: str | None
) -> tuple[datetime | None, datetime | None]:
    check_one_end(duration, until)
    start = time_from(at)
    if duration is None:
        return start, end_from(until, start)
    return start, (start or datetime.now(UTC)) + parse_duration(duration)


def _print_impact(impact: MaintenanceImpact, *, cancel: bool, dry_run: bool) -> None:
    description, hits = (
        _describe(impact.maintenance),
        plural(len(impact.hits), "booking"),
    )
    if dry_run:
        print_line(f"Would block {description}, which affects {hits}.")
    else:
        print_line(f"Blocked {description} as maintenance {impact.maintenance.id}.")
        print_line(f"{'Cancelled time of' if cancel else 'It affects'} {hits}.")
    if impact.hits:
        print_line(describe_losses(impact.hits, impact.cuts))
    if impact.hits and not (cancel or dry_run):
        note("They stay booked until you or their holders move or cancel them.")


def _describe(window: Maintenance) -> str:
    calendar, user = opened()
    gpus = sentences.hardware(
        window.hardware, calendar.nodes.gpus(user), calendar.nodes.names(user)
    )
    return f"{gpus} {sentences.period(window.start, window.end)}"


@maintenance.command("end")
def end_maintenance(
    number: Annotated[int, argument("ID", "The number of the maintenance.")],
    version: IfVersion = None,
    as_json: Json = False,
) -> None:
    """End maintenance now, or cancel it if it has not started.

    Example: hive reserve maintenance end 3
    """
    calendar, user = opened()
    ended = calendar.maintenance.end(user, number, version=version)
    if as_json:
        print_json(for_cli(ended))
    else:
        gpus = sentences.hardware(
            ended.hardware, calendar.nodes.gpus(user), calendar.nodes.names(user)
        )
        print_line(f"Ended maintenance {ended.id} of {gpus}.")
