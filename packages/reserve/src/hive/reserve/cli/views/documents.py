"""Builds the documents that `--json` prints. Their keys are public and must stay stable."""

from dataclasses import asdict
from datetime import timedelta

from hive.reserve.domain.availability import Availability
from hive.reserve.domain.blackouts import Cut
from hive.reserve.domain.bookings import Booking, Hold
from hive.reserve.domain.nodes import Gpu
from hive.reserve.domain.requests import CalendarName, MaintenanceImpact, Overview
from hive.reserve.domain.rules import Grant, Limit, Rule

Document = dict[str, object]


def booking(one: Booking) -> Document:
    """Return a booking's JSON document, without cancelled GPUs unless all are cancelled."""
    used = [hold for hold in one.holds if not hold.cancelled]
    return {
        "id": one.id,
        "user": one.user,
        "title": one.title,
        "description": one.description,
        "state": one.state,
        "start": one.start,
        "end": one.end,
        "devices": [_hold(hold) for hold in used or one.holds],
        "version": one.version,
    }


def overview(found: Overview, name: CalendarName) -> Document:
    """Return the JSON document of every GPU's state and the user's bookings."""
    return {
        "calendar": calendar(name),
        "as_of": found.as_of,
        "devices": [
            _availability(one) | {"stale_since": found.stale.get(one.gpu.node)}
            for one in found.gpus
        ],
        "unread": [{"node": node, "error": error} for node, error in found.unread.items()],
        "bookings": [booking(one) for one in found.bookings],
    }


def calendar(name: CalendarName) -> Document:
    """Return the JSON document that says where a calendar is, and whether it is private."""
    return {"location": name.location, "private": name.private}


def maintenance_impact(one: MaintenanceImpact) -> Document:
    """Return the JSON document of maintenance, with the bookings that it overlaps."""
    hits = [booking(hit) for hit in one.hits]
    return asdict(one.maintenance) | {"bookings": hits, "version": one.version}


def cut(one: Cut) -> Document:
    """Return the JSON document of the time that a booking loses."""
    lost = [_hold(hold) for hold in one.lost]
    return {"booking": one.booking, "lost": lost, "continued_as": one.continued_as}


def rule(one: Rule) -> Document:
    """Return a rule's JSON document, with times as HH:MM and durations in seconds."""
    document: Document = asdict(one)
    if isinstance(one, Grant):
        document["hours"] = [
            {**asdict(each), "start": f"{each.start:%H:%M}", "end": f"{each.end:%H:%M}"}
            for each in one.hours
        ]
    if isinstance(one, Limit):
        for key in ("max_duration", "max_ahead"):
            bound = document.pop(key)
            document[f"{key}_s"] = bound.total_seconds() if isinstance(bound, timedelta) else None
    return document


def gpu(one: Gpu) -> Document:
    """Return the JSON keys that identify a GPU."""
    return {
        "node": one.node,
        "index": one.index,
        "mig_index": one.mig_index,
        "uuid": one.uuid,
        "model": one.model,
        "simulated": one.simulated,
    }


def _hold(hold: Hold) -> Document:
    return gpu(hold.gpu) | {"start": hold.start, "end": hold.end}


def _availability(one: Availability) -> Document:
    return gpu(one.gpu) | {
        "state": one.status,
        "error": one.sighting.error,
        "warning": one.sighting.warning,
        "memory_total_mib": one.gpu.memory_total_mib,
        "memory_used_mib": one.sighting.memory_used_mib,
        "utilization_pct": one.sighting.utilization_pct,
        "users": None if one.sighting.condition in ("unknown", "broken") else one.sighting.users,
        "holder": asdict(one.holder) if one.holder else None,
        "free_at": one.free_at,
        "free_until": one.free_until,
    }
