"""Blocking GPUs for maintenance."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime

from hive.core import InputError, Target, format_time
from hive.reserve.domain.bookings import Hold, remaining
from hive.reserve.domain.errors import NotFoundError
from hive.reserve.domain.nodes import matching
from hive.reserve.domain.requests import MaintenanceImpact
from hive.reserve.domain.rules import Hardware, Maintenance
from hive.reserve.domain.spans import Span, overlap, span
from hive.reserve.service import cuts, descriptions, names, versions
from hive.reserve.service.permissions import require_admin
from hive.reserve.store.database import Transaction


def hardware_of(tx: Transaction, targets: Sequence[Target]) -> Hardware:
    """A node brings its GPUs' ids too, since others may know the machine under another name."""
    known = tx.registry.catalog().present
    devices: set[str] = set()
    for target in targets:
        for name in target.devices or ():
            if not (found := matching(known, [replace(target, devices=(name,))])):
                raise InputError(
                    f"The calendar has never seen {target.node.name}/{name} working.",
                    remedy="Name its whole node, or try again when it can be read.",
                )
            devices |= found
    nodes = tuple(dict.fromkeys(target.node.id for target in targets if target.devices is None))
    devices |= {gpu.id for gpu in known if gpu.node_id in nodes and not gpu.parent}
    return Hardware(nodes=nodes, devices=tuple(sorted(devices)))


def block(
    tx: Transaction, user: str, draft: Maintenance, inventory: Collection[str]
) -> MaintenanceImpact:
    """Add maintenance. `inventory` has the ids of the nodes, which may not have been read yet."""
    require_admin(tx, user, "block GPUs")
    if draft.hardware == Hardware():
        raise InputError("The maintenance names no node and no GPU.")
    names.require_hardware(tx, draft.hardware, inventory)
    catalog = tx.registry.catalog()
    found = blockage(tx, tx.rules.add_maintenance(draft))
    subject = f"maintenance:{found.maintenance.id}"
    tx.audit.add(user, "add", subject, descriptions.maintenance(draft, catalog))
    return found


def plan_cuts(tx: Transaction, found: MaintenanceImpact) -> cuts.Plan:
    """Work out what the bookings that it hits would lose."""
    block = found.maintenance
    blocked = tx.registry.catalog().touched_by(block.hardware)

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


def unblock(tx: Transaction, user: str, maintenance_id: int, version: int | None) -> Maintenance:
    require_admin(tx, user, "end maintenance")
    one = current(tx, maintenance_id)
    subject = f"maintenance:{one.id}"
    versions.require(subject, tx.rules.version(subject), version)
    detail = descriptions.maintenance(one, tx.registry.catalog())
    tx.rules.end_maintenance(one)
    tx.audit.add(user, "remove", subject, detail)
    return one


def current(tx: Transaction, maintenance_id: int) -> Maintenance:
    for one in tx.rules.maintenance():
        if one.id == maintenance_id:
            return one
    raise NotFoundError(f"There is no current or coming maintenance {maintenance_id}.")


def blockage(tx: Transaction, one: Maintenance) -> MaintenanceImpact:
    during = span(max(one.start, tx.now), one.end)
    blocked = tx.registry.catalog().touched_by(one.hardware)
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
