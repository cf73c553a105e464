"""Looking at the calendar."""

from dataclasses import replace
from datetime import datetime

from hive.reserve.domain.availability import assess
from hive.reserve.domain.bookings import Booking, settled
from hive.reserve.domain.rules import Rules
from hive.reserve.domain.spans import NEVER, moment, span, tick
from hive.reserve.service.permissions import may_administer
from hive.reserve.service.planning import first_holders
from hive.reserve.service.stock import Stock
from hive.reserve.service.values import Overview
from hive.reserve.store.database import Transaction


def overview(tx: Transaction, user: str, stock: Stock) -> Overview:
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
    tx: Transaction, user: str | None, *, past: bool, start: datetime | None, end: datetime | None
) -> list[Booking]:
    within = span(start or (None if past else tx.now), end)
    found = map(settled, tx.bookings.find(within, user=user, cancelled=past))
    first = moment(within[0])
    return [one for one in found if past or any(hold.outlasts(first) for hold in one.holds)]


def rules(tx: Transaction, user: str) -> Rules:
    """Others' mail addresses are for admins."""
    found = tx.rules.policy().rules
    if may_administer(tx, user):
        return found
    users = (one if one.name == user else replace(one, email=None) for one in found.users)
    return replace(found, users=tuple(users))
