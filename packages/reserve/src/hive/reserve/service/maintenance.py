"""The use cases for maintenance."""

from collections.abc import Collection
from dataclasses import replace
from datetime import datetime

from hive.core import InputError, format_time
from hive.reserve.domain.bookings import Hold, remaining
from hive.reserve.domain.errors import NotFoundError
from hive.reserve.domain.requests import MaintenanceImpact
from hive.reserve.domain.rules import Hardware, Maintenance
from hive.reserve.domain.spans import Span, overlap, span
from hive.reserve.domain.validation import check_times
from hive.reserve.service import descriptions, permissions
from hive.reserve.service.bookings import cuts
from hive.reserve.service.idempotency import IdempotentCall
from hive.reserve.service.permissions import require_admin
from hive.reserve.service.rules import require_hardware
from hive.reserve.service.unit_of_work import UnitOfWork
from hive.reserve.store.database import Transaction


class MaintenanceService:
    """Blocks GPUs for maintenance. Every method takes the acting user."""

    def __init__(self, uow: UnitOfWork) -> None:
        self._uow = uow

    def create(
        self,
        user: str,
        hardware: Hardware,
        *,
        start: datetime | None = None,
        end: datetime | None = None,
        reason: str | None = None,
        cancel: bool = False,
        agreed: Collection[int] | None = None,
        dry_run: bool = False,
        key: str | None = None,
    ) -> MaintenanceImpact:
        """Add maintenance. With `cancel`, the bookings that it hits lose what overlaps it.

        With `agreed`, nothing is done if it would cut a booking whose id is not among those.
        """
        check_times(start, end)
        call = IdempotentCall(user, key, ("block", hardware, start, end, reason, cancel, agreed))
        node_ids = self._uow.fleet.node_ids()
        self._uow.sync_unknown_gpus(user, hardware)
        with self._uow.write() as tx:
            if ids := call.earlier_ids(tx):
                return maintenance_impact(tx, current(tx, ids[0]))
            start = start_of(start, end, tx.now)
            draft = Maintenance(id=0, hardware=hardware, start=start, end=end, reason=reason)
            found = _add(tx, user, draft, node_ids)
            planned = plan_cuts(tx, found) if cancel else []
            unagreed = cancel and agreed is not None and {b.id for b in found.hits} - set(agreed)
            if dry_run or unagreed:
                tx.rollback()
                return replace(found, applied=False, cuts=cuts.foreseen(planned))
            call.record(tx, [found.maintenance.id])
            return cut_hits(tx, user, found, planned) if cancel else found

    def end(self, user: str, maintenance_id: int, *, version: int | None = None) -> Maintenance:
        """End maintenance now, or call it off if it has not begun."""
        with self._uow.write() as tx:
            require_admin(tx, user, "end maintenance")
            maintenance = current(tx, maintenance_id)
            subject = f"maintenance:{maintenance.id}"
            permissions.require_version(subject, tx.rules.version(subject), version)
            detail = descriptions.maintenance(maintenance, tx.nodes.catalog())
            tx.rules.end_maintenance(maintenance)
            tx.audit.add(user, "remove", subject, detail)
            return maintenance

    def list(self, user: str) -> list[MaintenanceImpact]:
        """Current and coming."""
        with self._uow.read() as tx:
            return [maintenance_impact(tx, one) for one in tx.rules.maintenance()]


def _add(
    tx: Transaction, user: str, draft: Maintenance, inventory: Collection[str]
) -> MaintenanceImpact:
    """Add maintenance. `inventory` has the ids of the nodes, which may not have been read yet."""
    require_admin(tx, user, "block GPUs")
    if draft.hardware == Hardware():
        raise InputError("The maintenance names no node and no GPU.")
    require_hardware(tx, draft.hardware, inventory)
    catalog = tx.nodes.catalog()
    found = maintenance_impact(tx, tx.rules.add_maintenance(draft))
    subject = f"maintenance:{found.maintenance.id}"
    tx.audit.add(user, "add", subject, descriptions.maintenance(draft, catalog))
    return found


def plan_cuts(tx: Transaction, found: MaintenanceImpact) -> cuts.Plan:
    """Work out what the bookings that it hits would lose."""
    block = found.maintenance
    blocked = tx.nodes.catalog().touched_by(block.hardware)

    def closed(hold: Hold) -> list[Span]:
        return [span(block.start, block.end)] if hold.gpu.id in blocked else []

    return cuts.plan(tx, found.hits, lambda _: closed)


def cut_hits(
    tx: Transaction, user: str, found: MaintenanceImpact, planned: cuts.Plan
) -> MaintenanceImpact:
    block = found.maintenance
    why = f"maintenance:{block.id}" + (f" ({block.reason})" if block.reason else "")
    hits, made = cuts.carry_out(tx, user, planned, why=why)
    return replace(found, hits=hits, cuts=made)


def start_of(start: datetime | None, end: datetime | None, now: datetime) -> datetime:
    if end and end <= now:
        raise InputError(f"The end, {format_time(end)}, is in the past.")
    return max(start or now, now)


def current(tx: Transaction, maintenance_id: int) -> Maintenance:
    for one in tx.rules.maintenance():
        if one.id == maintenance_id:
            return one
    raise NotFoundError(f"There is no current or coming maintenance {maintenance_id}.")


def maintenance_impact(tx: Transaction, one: Maintenance) -> MaintenanceImpact:
    during = span(max(one.start, tx.now), one.end)
    blocked = tx.nodes.catalog().touched_by(one.hardware)
    hits = (
        booking
        for booking in tx.bookings.find(during)
        if any(
            hold.gpu.id in blocked and overlap(span(hold.start, hold.end), during)
            for hold in remaining(booking)
        )
    )
    version = tx.rules.version(f"maintenance:{one.id}")
    return MaintenanceImpact(maintenance=one, hits=tuple(hits), version=version)
