"""Handles the hooks for selectors, claims, and changes to nodes and runs.

Nothing here creates a calendar.
"""

import functools
import logging
import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from hive.core import (
    Claim,
    HiveError,
    InputError,
    Inventory,
    Node,
    RunRecord,
    RunSettings,
    Target,
    fold_names,
    load_inventory,
    load_settings,
)
from hive.reserve.api.protocol import Calendar
from hive.reserve.client.logins import logins
from hive.reserve.domain.jobs import no_such, parse_job_id
from hive.reserve.domain.requests import no_such_booking, parse_booking_id
from hive.reserve.domain.runs import BookedRun, RunRank
from hive.reserve.execution.targets import booking_targets, last_started_attempt, started_targets
from hive.reserve.hooks.claims import claims_in, review_claims, unfetched_in
from hive.reserve.settings import current_user
from hive.reserve.wiring import (
    existing_calendar,
    existing_user_calendar,
    listed_by,
    open_server,
    refresh_inventory,
    server_in_use,
)

log = logging.getLogger("hive")


def select_booking(argument: str, inventory: Inventory) -> list[Target]:
    """Resolve the selector `booking:ID` to the booking's nodes and GPUs."""
    booking_id = parse_booking_id(argument)
    if not (opened := existing_user_calendar()):
        raise no_such_booking(booking_id)
    calendar, user = opened
    with closing(calendar):
        booking = calendar.bookings.get(user, booking_id)
    targets = booking_targets(booking, _refreshed(inventory))
    if booking.user != user:
        _warn_of_holder(booking.id, booking.user)
    return targets


@functools.cache  # A command that follows a booking selects it repeatedly.
def _warn_of_holder(booking_id: int, holder: str) -> None:
    """Warn that a booking is someone else's, since a mistyped id would use their GPUs."""
    log.warning("Booking %d is %s's, not yours.", booking_id, holder)


def select_job(argument: str, inventory: Inventory) -> list[Target]:
    """Resolve the selector `job:ID` to the nodes and GPUs of a running job."""
    job_id = parse_job_id(argument)
    if not (opened := existing_user_calendar()):
        raise no_such("job", job_id)
    calendar, user = opened
    with closing(calendar):
        job = calendar.jobs.get(user, job_id)
    if job.finished or (job.started and not job.attempt):
        raise InputError(
            f"Job {job.id} is not running. Its state is {job.state}.",
            remedy=f"`hive reserve logs {job.id}` shows what it printed.",
        )
    targets = started_targets(job, _refreshed(inventory))
    if not re.fullmatch("[0-9a-f]+", last_started_attempt(job).run):  # It becomes a part of paths.
        raise HiveError(f"The run id that the calendar has stored for job {job.id} is not valid.")
    # A job that runs under any other login is inspected from the user's own account.
    return [target if target.login == user else replace(target, login=None) for target in targets]


def record_run(record: RunRecord, *, ended: bool) -> None:
    """Record a run that any command starts on `booking:ID`, so that it follows that booking."""
    by_booking: dict[int, list[Target]] = {}
    for target in record.targets:
        if target.claim and target.claim.startswith("booking:"):
            by_booking.setdefault(parse_booking_id(target.claim), []).append(target)
    if not (by_booking and (opened := existing_user_calendar())):
        return
    calendar, user = opened
    with closing(calendar):
        for booking_id, targets in by_booking.items():
            if targets[0].holder != user:
                continue
            run = BookedRun(
                id=record.id,
                ranks=tuple(
                    RunRank(rank=target.rank or 0, node_id=target.node.id) for target in targets
                ),
                timer_end=min(target.expires_at for target in targets if target.expires_at),
                grace=load_settings("run", RunSettings).grace,
                distributed=record.distributed,
                ended=ended,
            )
            calendar.runs.save(user, booking_id, run)


def _refreshed(inventory: Inventory) -> Inventory:
    return load_inventory() if refresh_inventory() else inventory


def claims(nodes: Sequence[Node]) -> list[Claim]:
    """Return the bookings, jobs and unfetched results that depend on these nodes."""
    calendar: Calendar | None
    if url := _logged_in_server():
        calendar = opened[0] if _may_be_listed(url, nodes) and (opened := open_server()) else None
    else:
        calendar = existing_calendar()
    if not calendar:
        return []
    with closing(calendar):
        user = current_user()
        return [*claims_in(calendar, user, nodes), *unfetched_in(calendar, user, nodes)]


def nodes_changed(added: Sequence[Node], removed: Sequence[Node]) -> None:
    """Tell the calendar or its server that nodes were added or removed.

    A calendar that does not exist yet is skipped. It learns its nodes when it first reads them.
    """
    if url := _logged_in_server():
        _tell_server(url, added, removed)
    elif calendar := existing_calendar():
        with closing(calendar):
            user = current_user()
            calendar.nodes.update(
                user,
                added={node.id: node.name for node in added},
                removed=frozenset(node.id for node in removed),
            )
            if held := review_claims(calendar, user, added):
                # These nodes may have other GPUs by now, and a watcher may not be running.
                calendar.nodes.sync(user, [fold_names(held)])


def _logged_in_server() -> str | None:
    """Return the URL of the server in use, if this user is logged in to it.

    The account that runs the server may find it named in the machine's config, yet have no login.
    """
    return url if (url := server_in_use()) in logins() else None


def _may_be_listed(url: str, nodes: Sequence[Node]) -> bool:
    """Return whether the server may have any of these nodes.

    The cache alone cannot tell, since another admin may have launched a cluster after it was
    written.
    """
    from hive.reserve.hooks.node_sync import cluster_nodes

    return bool(listed_by(url, nodes) or cluster_nodes(url, nodes))


def _tell_server(url: str, added: Sequence[Node], removed: Sequence[Node]) -> None:
    from hive.reserve.hooks.node_sync import cluster_nodes, deregister_nodes, register_nodes

    if gone := cluster_nodes(url, removed):
        deregister_nodes(url, gone)
    if new := cluster_nodes(url, added):
        register_nodes(url, new)
