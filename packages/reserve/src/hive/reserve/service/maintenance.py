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
        """Add maintenance. With `cancel`, the affected bookings lose the time that overlaps it.

        With `agreed`, nothing is done if that would cut a booking whose id is not listed there.
        """
        check_times(start, end)
        call = IdempotentCall(user, key, ("block", hardware, start, end, reason, cancel, agreed))
        node_ids = self._uow.fleet.node_ids()
        self._uow.sync_unknown_gpus(user, hardware)
        with self._uow.write() as tx:
            if ids := call.earlier_ids(tx):
                return _impact_of(tx, _find_maintenance(tx, ids[0]))
            start = _checked_start(start, end, tx.now)
            draft = Maintenance(id=0, hardware=hardware, start=start, end=end, reason=reason)
            impact = _add(tx, user, draft, node_ids)
            planned = _plan_cuts(tx, impact) if cancel else []
            not_agreed = (
                cancel
                and agreed is not None
                and {booking.id for booking in impact.hits} - set(agreed)
            )
            if dry_run or not_agreed:
                tx.rollback()
                return replace(impact, applied=False, cuts=cuts.preview(planned))
            call.record(tx, [impact.maintenance.id])
            return _apply_cuts(tx, user, impact, planned) if cancel else impact

    def end(self, user: str, maintenance_id: int, *, version: int | None = None) -> Maintenance:
        """End maintenance now, or call it off if it has not begun."""
        with self._uow.write() as tx:
            require_admin(tx, user, "end maintenance")
            maintenance = _find_maintenance(tx, maintenance_id)
            subject = f"maintenance:{maintenance.id}"
            permissions.require_version(subject, tx.rules.version(subject), version)
            detail = descriptions.maintenance(maintenance, tx.nodes.catalog())
            tx.rules.end_maintenance(maintenance)
            tx.audit.add(user, "remove", subject, detail)
            return maintenance

    def list(self, user: str) -> list[MaintenanceImpact]:
        """Return the current and upcoming maintenance, with the bookings that each affects."""
        with self._uow.read() as tx:
            return [_impact_of(tx, maintenance) for maintenance in tx.rules.maintenance()]


def _add(
    tx: Transaction, user: str, draft: Maintenance, inventory: Collection[str]
) -> MaintenanceImpact:
    """Add maintenance. `inventory` has the ids of the nodes, which may not have been read yet."""
    require_admin(tx, user, "block GPUs")
    if draft.hardware == Hardware():
        raise InputError("The maintenance names no node and no GPU.")
    require_hardware(tx, draft.hardware, inventory)
    catalog = tx.nodes.catalog()
    impact = _impact_of(tx, tx.rules.add_maintenance(draft))
    subject = f"maintenance:{impact.maintenance.id}"
    tx.audit.add(user, "add", subject, descriptions.maintenance(draft, catalog))
    return impact


def _plan_cuts(tx: Transaction, impact: MaintenanceImpact) -> cuts.Plan:
    """Work out what the affected bookings would lose."""
    maintenance = impact.maintenance
    blocked = tx.nodes.catalog().touched_by(maintenance.hardware)

    def closed(hold: Hold) -> list[Span]:
        return [span(maintenance.start, maintenance.end)] if hold.gpu.id in blocked else []

    return cuts.plan(tx, impact.hits, lambda _: closed)


def _apply_cuts(
    tx: Transaction, user: str, impact: MaintenanceImpact, planned: cuts.Plan
) -> MaintenanceImpact:
    maintenance = impact.maintenance
    why = f"maintenance:{maintenance.id}" + (
        f" ({maintenance.reason})" if maintenance.reason else ""
    )
    hits, applied = cuts.apply(tx, user, planned, why=why)
    return replace(impact, hits=hits, cuts=applied)


def _checked_start(start: datetime | None, end: datetime | None, now: datetime) -> datetime:
    if end and end <= now:
        raise InputError(f"The end, {format_time(end)}, is in the past.")
    return max(start or now, now)


def _find_maintenance(tx: Transaction, maintenance_id: int) -> Maintenance:
    for maintenance in tx.rules.maintenance():
        if maintenance.id == maintenance_id:
            return maintenance
    raise NotFoundError(f"There is no current or coming maintenance {maintenance_id}.")


def _impact_of(tx: Transaction, maintenance: Maintenance) -> MaintenanceImpact:
    during = span(max(maintenance.start, tx.now), maintenance.end)
    blocked = tx.nodes.catalog().touched_by(maintenance.hardware)
    hits = (
        booking
        for booking in tx.bookings.find(during)
        if any(
            hold.gpu.id in blocked and overlap(span(hold.start, hold.end), during)
            for hold in remaining(booking)
        )
    )
    version = tx.rules.version(f"maintenance:{maintenance.id}")
    return MaintenanceImpact(maintenance=maintenance, hits=tuple(hits), version=version)
