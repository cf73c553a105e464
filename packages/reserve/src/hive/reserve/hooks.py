"""Bookings and jobs as the rest of hive sees them. Nothing here creates a calendar."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from hive.core import Claim, Diagnosis, InputError, Inventory, Node, Target
from hive.reserve.domain.bookings import holds_by_node
from hive.reserve.service.jobs.values import no_such, parse_job_id
from hive.reserve.service.values import no_such_booking, parse_booking_id
from hive.reserve.settings import reserve_settings
from hive.reserve.targets import started_ranks, targets_of
from hive.reserve.wiring import current_user, existing_calendar


def select_booking(argument: str, inventory: Inventory) -> list[Target]:
    booking_id = parse_booking_id(argument)
    if not (calendar := existing_calendar()):
        raise no_such_booking(booking_id)
    with closing(calendar):
        return targets_of(calendar.booking(current_user(), booking_id), inventory)


def select_job(argument: str, inventory: Inventory) -> list[Target]:
    job_id = parse_job_id(argument)
    if not (calendar := existing_calendar()):
        raise no_such("job", job_id)
    with closing(calendar):
        job = calendar.jobs.job(current_user(), job_id)
    if job.finished or (job.started and not job.attempt):
        raise InputError(
            f"Job {job.id} is not running. Its state is {job.state}.",
            remedy=f"`hive reserve logs {job.id}` shows what it printed.",
        )
    targets = started_ranks(job, inventory)
    # Another's job is looked at from your own account.
    return targets if job.user == current_user() else [replace(t, login=None) for t in targets]


def claims(nodes: Sequence[Node]) -> list[Claim]:
    if not (calendar := existing_calendar()):
        return []
    with closing(calendar):
        bookings = calendar.bookings(current_user(), everyone=True)
    names = {node.id: node.name for node in nodes}
    return [
        Claim(
            node=names[node_id],
            holder=booking.user,
            what=f"booking:{booking.id}",
            until=max(hold.end for hold in holds),
        )
        for booking in bookings
        for node_id, holds in holds_by_node(booking).items()
        if node_id in names
    ]


def nodes_changed(added: Sequence[Node], removed: Sequence[Node]) -> None:
    """A calendar that does not exist yet learns its nodes when it first reads them."""
    if calendar := existing_calendar():
        with closing(calendar):
            calendar.change_nodes(
                current_user(),
                added={node.id: node.name for node in added},
                removed=frozenset(node.id for node in removed),
            )


def examine_calendar() -> Iterator[Diagnosis]:
    settings = reserve_settings()
    if not (calendar := existing_calendar(settings)):
        yield Diagnosis("ok", f"{settings.place} will be created on first use.")
        return
    with closing(calendar):
        name = calendar.name()
        live = calendar.bookings(current_user(), everyone=True)
    kind = "private" if name.private else "shared"
    yield Diagnosis("ok", f"{name.location} is {kind}. Active and upcoming bookings: {len(live)}.")
    place = settings.place
    if isinstance(place, Path) and not name.private and not place.stat().st_mode & 0o022:
        yield Diagnosis(
            "warning",
            f"Only the owner of {name.location} can book in it.",
            remedy="Let your team's group write to the file and to its folder.",
        )
