"""Bookings and jobs as the rest of hive sees them. Nothing here creates a calendar."""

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
    booking_id = parse_booking_id(argument)
    if not (mine := existing_user_calendar()):
        raise no_such_booking(booking_id)
    calendar, user = mine
    with closing(calendar):
        booking = calendar.bookings.get(user, booking_id)
    targets = booking_targets(booking, _current(inventory))
    if booking.user != user:
        _warn_of_holder(booking.id, booking.user)
    return targets


@functools.cache  # Whoever follows a booking selects it again and again.
def _warn_of_holder(booking_id: int, holder: str) -> None:
    """A mistyped number would start a program on a colleague's GPUs."""
    log.warning("Booking %d is %s's, not yours.", booking_id, holder)


def select_job(argument: str, inventory: Inventory) -> list[Target]:
    job_id = parse_job_id(argument)
    if not (mine := existing_user_calendar()):
        raise no_such("job", job_id)
    calendar, user = mine
    with closing(calendar):
        job = calendar.jobs.get(user, job_id)
    if job.finished or (job.started and not job.attempt):
        raise InputError(
            f"Job {job.id} is not running. Its state is {job.state}.",
            remedy=f"`hive reserve logs {job.id}` shows what it printed.",
        )
    targets = started_targets(job, _current(inventory))
    if not re.fullmatch("[0-9a-f]+", last_started_attempt(job).run):  # It becomes a part of paths.
        raise HiveError(f"What the calendar has as the run of job {job.id} is not a run's id.")
    # Another's job is looked at from your own account, and so is one under any other login.
    return [one if one.login == user else replace(one, login=None) for one in targets]


def record_run(record: RunRecord, *, ended: bool) -> None:
    """Record a run that any command starts on `booking:ID`, so that it follows that booking."""
    by_booking: dict[int, list[Target]] = {}
    for target in record.targets:
        if target.claim and target.claim.startswith("booking:"):
            by_booking.setdefault(parse_booking_id(target.claim), []).append(target)
    if not (by_booking and (mine := existing_user_calendar())):
        return
    calendar, user = mine
    with closing(calendar):
        for booking_id, targets in by_booking.items():
            if targets[0].holder != user:
                continue
            run = BookedRun(
                id=record.id,
                ranks=tuple(RunRank(rank=t.rank or 0, node_id=t.node.id) for t in targets),
                timer_end=min(t.expires_at for t in targets if t.expires_at),
                grace=load_settings("run", RunSettings).grace,
                distributed=record.distributed,
                ended=ended,
            )
            calendar.runs.save(user, booking_id, run)


def _current(inventory: Inventory) -> Inventory:
    return load_inventory() if refresh_inventory() else inventory


def claims(nodes: Sequence[Node]) -> list[Claim]:
    calendar: Calendar | None
    if url := _my_server():
        calendar = found[0] if _may_be_listed(url, nodes) and (found := open_server()) else None
    else:
        calendar = existing_calendar()
    if not calendar:
        return []
    with closing(calendar):
        user = current_user()
        return [*claims_in(calendar, user, nodes), *unfetched_in(calendar, user, nodes)]


def nodes_changed(added: Sequence[Node], removed: Sequence[Node]) -> None:
    """A calendar that does not exist yet learns its nodes when it first reads them."""
    if url := _my_server():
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
                # Their GPUs may be new, and no watcher may be there to see that.
                calendar.nodes.sync(user, [fold_names(held)])


def _my_server() -> str | None:
    """The server's own account may have it named by the machine's config, and have no login."""
    return url if (url := server_in_use()) in logins() else None


def _may_be_listed(url: str, nodes: Sequence[Node]) -> bool:
    """Another admin may have launched a cluster since the cache was written."""
    from hive.reserve.hooks.node_sync import of_clusters

    return bool(listed_by(url, nodes) or of_clusters(url, nodes))


def _tell_server(url: str, added: Sequence[Node], removed: Sequence[Node]) -> None:
    from hive.reserve.hooks.node_sync import deregister_nodes, of_clusters, register_nodes

    if gone := of_clusters(url, removed):
        deregister_nodes(url, gone)
    if new := of_clusters(url, added):
        register_nodes(url, new)
