"""What `--json` prints. These keys are public, and kept for good."""

from dataclasses import asdict

from hive.reserve.domain.availability import Availability
from hive.reserve.domain.bookings import Booking
from hive.reserve.domain.devices import Gpu
from hive.reserve.service.values import CalendarName, Overview

Document = dict[str, object]


def booking(one: Booking) -> Document:
    return {
        "id": one.id,
        "user": one.user,
        "title": one.title,
        "state": one.state,
        "start": one.start,
        "end": one.end,
        "devices": [_gpu(hold.gpu) | {"start": hold.start, "end": hold.end} for hold in one.holds],
    }


def overview(found: Overview, calendar: CalendarName) -> Document:
    return {
        "calendar": {"location": calendar.location, "private": calendar.private},
        "devices": [_availability(one) for one in found.gpus],
        "unread": [{"node": node, "error": error} for node, error in found.unread.items()],
        "bookings": [booking(one) for one in found.bookings],
    }


def _availability(one: Availability) -> Document:
    return _gpu(one.gpu) | {
        "state": one.status,
        "error": one.sighting.error,
        "memory_total_mib": one.gpu.memory_total_mib,
        "memory_used_mib": one.sighting.memory_used_mib,
        "utilization_pct": one.sighting.utilization_pct,
        "users": None if one.status in ("unknown", "broken") else one.sighting.users,
        "holder": asdict(one.holder) if one.holder else None,
    }


def _gpu(gpu: Gpu) -> Document:
    return {
        "node": gpu.node,
        "index": gpu.index,
        "mig_index": gpu.mig_index,
        "uuid": gpu.uuid,
        "model": gpu.model,
        "simulated": gpu.simulated,
    }
