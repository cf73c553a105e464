"""Finds the bookings, jobs and results that would be affected if some nodes were removed."""

import logging
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial

from hive.core import Claim, Node, format_time
from hive.reserve.api.protocol import Calendar
from hive.reserve.domain.bookings import Booking, holds_by_node
from hive.reserve.domain.jobs import Job, stranded
from hive.reserve.domain.nodes import Gpu

_ClaimFields = tuple[str, str, str, datetime | None]
"""A node's id, the user who holds it, the booking or job that holds it, and until when."""

log = logging.getLogger("hive")


def claims_in(calendar: Calendar, user: str, nodes: Sequence[Node]) -> list[Claim]:
    """Return a claim for each booking or job that holds one of these nodes, or needs it."""
    names = {node.id: node.name for node in nodes}
    jobs = calendar.jobs.list(user, everyone=True, limit=0)
    bookings = calendar.bookings.list(user, everyone=True)
    held = [
        *_held_nodes(bookings, jobs),
        *_needed_nodes(bookings, jobs, calendar.nodes.gpus(user), set(names)),
    ]
    return [
        Claim(node=names[node_id], holder=holder, what=what, until=until)
        for node_id, holder, what, until in dict.fromkeys(held)
        if node_id in names
    ]


def unfetched_in(calendar: Calendar, user: str, nodes: Sequence[Node]) -> list[Claim]:
    """Return a claim for each ended job whose results on these nodes were never fetched."""
    names = {node.id: node.name for node in nodes}
    claim = partial(Claim, kind="results", remedy="`hive reserve get` fetches a job's results.")
    return [
        claim(node=names[results.node_id], holder=results.user, what=f"job:{job}")
        for results in calendar.jobs.unfetched(user, list(names))
        if results.node_id in names
        for job in results.jobs
    ]


def review_claims(calendar: Calendar, user: str, nodes: Sequence[Node]) -> set[str]:
    """Warn of claims that last beyond their node's expiry, and return the claimed nodes' names."""
    claims = claims_in(calendar, user, nodes) if nodes else []
    deadlines = {node.name: node.expires_at for node in nodes}
    for claim in claims:
        if (deadline := deadlines[claim.node]) and claim.until and claim.until > deadline:
            log.warning(
                "%s stops at %s, but %s holds it with %s until %s.",
                *(claim.node, format_time(deadline)),
                *(claim.holder, claim.what, format_time(claim.until)),
            )
    return {claim.node for claim in claims}


def _held_nodes(bookings: Sequence[Booking], jobs: Sequence[Job]) -> Iterator[_ClaimFields]:
    """Yield what bookings and running jobs hold. A job's own booking is named after the job."""
    owners = {job.booking: job for job in jobs}
    for booking in bookings:
        job = owners.get(booking.id)
        if not (job and job.attempt):
            what = f"job:{job.id}" if job else f"booking:{booking.id}"
            for node_id, holds in holds_by_node(booking).items():
                yield node_id, booking.user, what, max(hold.end for hold in holds)
    for job in jobs:
        if attempt := job.attempt:
            for node_id in dict.fromkeys(place.node_id for place in attempt.places):
                yield node_id, job.user, f"job:{job.id}", attempt.deadline


def _needed_nodes(
    bookings: Sequence[Booking], jobs: Sequence[Job], present: Sequence[Gpu], leaving: set[str]
) -> Iterator[_ClaimFields]:
    """Yield the needs of queued jobs that hold nothing yet, and could run on no other node."""
    waiting = [job for job in jobs if job.state == "queued" and not job.booking]
    needs = {job.id: lost for job, lost in stranded(waiting, present, leaving)}
    nodes_of = {booking.id: set(holds_by_node(booking)) for booking in bookings}
    for job in waiting:
        inside = nodes_of.get(job.definition.inside or 0, set())
        if len(inside - leaving) >= job.definition.nodes:
            inside = set()
        what = f"sweep:{job.sweep}" if job.sweep else f"job:{job.id}"
        for node_id in sorted(needs.get(job.id) or inside):
            yield node_id, job.user, what, None
