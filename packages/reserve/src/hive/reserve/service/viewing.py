"""Looking at the calendar."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import cache
from typing import Any

from hive.reserve.domain.availability import assess
from hive.reserve.domain.bookings import Booking, settled
from hive.reserve.domain.requests import Overview
from hive.reserve.domain.rules import Rules
from hive.reserve.domain.spans import NEVER, Span, moment, overlap, span, tick
from hive.reserve.domain.timeline import Bar, Blackout, Timeline
from hive.reserve.service import versions
from hive.reserve.service.permissions import may_administer
from hive.reserve.service.planning import first_holders
from hive.reserve.service.stock import GpuSnapshot
from hive.reserve.store.database import Transaction


def overview(tx: Transaction, user: str, stock: GpuSnapshot) -> Overview:
    now, catalog = tick(tx.now), tx.registry.catalog()
    holders = first_holders(tx, (now, now + 1))
    held = catalog.shared_with_relatives(tx.holds.edges((now, NEVER)))
    blocks = [(block, catalog.touched_by(block.hardware)) for block in tx.rules.maintenance()]
    gpus = (
        assess(
            one.seen_by(user),
            holder=holders.get(one.gpu.id),
            held=held.get(one.gpu.id, []),
            maintenance=[block for block, blocked in blocks if one.gpu.id in blocked],
            user=user,
            now=now,
        )
        for one in stock.sightings
        if one.gpu.id in stock.scope.selected
    )
    mine = bookings(tx, user, past=False, start=None, end=None)
    return Overview(
        gpus=tuple(gpus),
        unread=stock.survey.unread,
        bookings=tuple(mine),
        as_of=tx.now,
        stale=stock.survey.stale,
    )


def bookings(
    tx: Transaction,
    user: str | None,
    *,
    past: bool,
    start: datetime | None,
    end: datetime | None,
    after: int = 0,
    limit: int | None = None,
) -> list[Booking]:
    within = span(start or (None if past else tx.now), end)
    # Those whose lease has lapsed are left out only below, and must not make the list fall short.
    most = limit and limit + len(tx.bookings.lapsed())
    found = tx.bookings.find(within, user=user, cancelled=past, after=after, limit=most)
    first = moment(within[0])
    return [
        one
        for one in map(settled, found)
        if past or any(hold.outlasts(first) for hold in one.holds)
    ][:limit]


def timeline(tx: Transaction, within: Span, node_ids: Collection[str]) -> Timeline:
    """Of these nodes, or else of all."""
    catalog = tx.registry.catalog()
    gpus = [gpu for gpu in catalog.present if not node_ids or gpu.node_id in node_ids]
    places = {gpu.id: place for place, gpu in enumerate(gpus)}

    def placed(ids: Iterable[str]) -> list[int]:
        return sorted(places[one] for one in ids if one in places)

    closures = (
        Blackout(
            maintenance=block.id,
            reason=block.reason,
            start=block.start.timestamp(),
            end=block.end.timestamp() if block.end else None,
            gpus=placed(catalog.touched_by(block.hardware)),
        )
        for block in tx.rules.maintenance()
        if overlap(span(block.start, block.end), within)
    )
    rows = tx.holds.bars(within, list(places) if node_ids else None)
    return Timeline(
        as_of=tx.now,
        gpus=gpus,
        spans=list(_bars(rows, cache(lambda ids: placed(ids.split(","))), tick(tx.now), within)),
        closures=[closure for closure in closures if closure["gpus"]],
    )


def _bars(
    rows: Iterable[Any], placed: Callable[[str], list[int]], now: int, within: Span
) -> Iterator[Bar]:
    for booking, user, start, held_until, ids, title, lease_end, version in rows:
        end = min(held_until, lease_end) if lease_end and lease_end <= now else held_until
        if end > max(start, within[0]) and (gpus := placed(ids)):
            yield Bar(
                booking=booking,
                version=version,
                user=user,
                title=title,
                start=start / 1e6,
                end=end / 1e6,
                gpus=gpus,
            )


def rules(tx: Transaction, user: str) -> Rules:
    """Others' mail addresses are for admins."""
    found = replace(tx.rules.policy().rules, versions=versions.of_rules(tx))
    if may_administer(tx, user):
        return found
    users = (one if one.name == user else replace(one, email=None) for one in found.users)
    return replace(found, users=tuple(users))
