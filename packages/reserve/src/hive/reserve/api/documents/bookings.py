"""The JSON shapes of GPUs, bookings, availability and maintenance."""

from datetime import datetime

from typing_extensions import TypedDict

from hive.reserve.api.documents import from_keys
from hive.reserve.domain.availability import Availability, Holder, Status
from hive.reserve.domain.blackouts import Cut
from hive.reserve.domain.bookings import Booking, Hold, State
from hive.reserve.domain.nodes import Condition, Gpu, GpuStatus
from hive.reserve.domain.requests import CalendarName, MaintenanceImpact, Overview
from hive.reserve.domain.rules import Hardware, Maintenance


class GpuDocument(TypedDict):
    """A GPU or a MIG slice. Its two ids are permanent, but its number and node name may change."""

    id: str
    node_id: str
    node: str
    index: int
    mig_index: int | None
    parent: str | None
    """The id of the GPU that a MIG slice belongs to, or null for a whole GPU."""
    uuid: str | None
    model: str | None
    memory_total_mib: int | None
    simulated: bool


def gpu_document(gpu: Gpu) -> GpuDocument:
    """Return the document of a GPU or a MIG slice."""
    return {
        "id": gpu.id,
        "node_id": gpu.node_id,
        "node": gpu.node,
        "index": gpu.index,
        "mig_index": gpu.mig_index,
        "parent": gpu.parent,
        "uuid": gpu.uuid,
        "model": gpu.model,
        "memory_total_mib": gpu.memory_total_mib,
        "simulated": gpu.simulated,
    }


class BookedGpuDocument(GpuDocument):
    """A GPU, with the period for which it is booked."""

    start: datetime
    end: datetime


def _booked_gpu(hold: Hold) -> BookedGpuDocument:
    return {**gpu_document(hold.gpu), "start": hold.start, "end": hold.end}


class BookingDocument(TypedDict):
    """The GPUs that one user holds for a period."""

    id: int
    user: str
    title: str | None
    description: str | None
    state: State
    start: datetime
    end: datetime
    devices: list[BookedGpuDocument]
    """The booking's GPUs. A GPU that was released early has its own `end`."""
    holds: tuple[Hold, ...]
    """All the booking's GPUs, including any that were released before the booking began."""
    as_of: datetime
    """The answer describes the booking at this time. `--json` leaves it out."""
    created_at: datetime
    cancelled_at: datetime | None
    lease_end: datetime | None
    """A leased booking ends at this time unless it is renewed."""
    version: int
    """A change that is sent with this version is refused if the booking has changed since."""
    changed_at: datetime | None


def booking_document(booking: Booking) -> BookingDocument:
    """Return the document of a booking."""
    held = [hold for hold in booking.holds if not hold.cancelled] or booking.holds
    return {
        "id": booking.id,
        "user": booking.user,
        "title": booking.title,
        "description": booking.description,
        "state": booking.state,
        "start": booking.start,
        "end": booking.end,
        "devices": [_booked_gpu(hold) for hold in held],
        "holds": booking.holds,
        "as_of": booking.as_of,
        "created_at": booking.created_at,
        "cancelled_at": booking.cancelled_at,
        "lease_end": booking.lease_end,
        "version": booking.version,
        "changed_at": booking.changed_at,
    }


def read_bookings(documents: list[BookingDocument]) -> tuple[Booking, ...]:
    """Return the bookings that a server's documents describe."""
    return tuple(from_keys(Booking, document) for document in documents)


class CutDocument(TypedDict):
    """What maintenance or a change of the rules takes from one booking."""

    booking: int
    lost: list[BookedGpuDocument]
    """The GPUs and periods that the booking loses."""
    continued_as: tuple[int, ...]
    """The new bookings that hold the time after the gap. There are none until the cut is made."""


def cut_document(cut: Cut) -> CutDocument:
    """Return the document of what one booking loses."""
    lost = [_booked_gpu(hold) for hold in cut.lost]
    return {"booking": cut.booking, "lost": lost, "continued_as": cut.continued_as}


def read_cut(document: CutDocument) -> Cut:
    """Return the cut that a server's document describes."""
    lost = tuple(from_keys(Hold, device, gpu=from_keys(Gpu, device)) for device in document["lost"])
    return from_keys(Cut, document, lost=lost)


class GpuStateDocument(GpuDocument):
    """A GPU, with its current use and bookings."""

    state: Status
    condition: Condition
    """The state of the hardware alone, whatever is booked."""
    error: str | None
    warning: str | None
    """The vendor's tool gave this warning, although it read the GPU."""
    memory_used_mib: int | None
    utilization_pct: int | None
    users: tuple[str, ...] | None
    """The users who have processes on the GPU."""
    holder: Holder | None
    """The active booking of the GPU, of its parent or of one of its slices."""
    maintenance: Maintenance | None
    free_at: datetime | None
    """The current run of back-to-back bookings and maintenance ends at this time."""
    free_until: datetime | None
    """The next booking or maintenance after that begins at this time."""
    stale_since: datetime | None
    """If the node cannot be read, this is the time of its last reading."""


def _gpu_state(availability: Availability, stale_since: datetime | None) -> GpuStateDocument:
    status = availability.sighting
    return {
        **gpu_document(status.gpu),
        "state": availability.status,
        "condition": status.condition,
        "error": status.error,
        "warning": status.warning,
        "memory_used_mib": status.memory_used_mib,
        "utilization_pct": status.utilization_pct,
        "users": None if status.condition in ("unknown", "broken") else status.users,
        "holder": availability.holder,
        "maintenance": availability.maintenance,
        "free_at": availability.free_at,
        "free_until": availability.free_until,
        "stale_since": stale_since,
    }


def _read_gpu_state(document: GpuStateDocument) -> Availability:
    status = from_keys(
        GpuStatus, document, gpu=from_keys(Gpu, document), users=document["users"] or ()
    )
    return from_keys(Availability, document, sighting=status, status=document["state"])


class UnreadNodeDocument(TypedDict):
    """A node that could not be read, with the reason."""

    node: str
    error: str


class OverviewDocument(TypedDict):
    """The current state of the GPUs, with your bookings."""

    calendar: CalendarName
    as_of: datetime
    devices: list[GpuStateDocument]
    unread: list[UnreadNodeDocument]
    stale: dict[str, datetime]
    """This has the time of each unread node's last reading, by name, if there is one."""
    bookings: list[BookingDocument]
    """Your active and upcoming bookings."""


def overview_document(overview: Overview, calendar: CalendarName) -> OverviewDocument:
    """Return the document that `hive reserve --json` prints and `/availability` serves."""
    return {
        "calendar": calendar,
        "as_of": overview.as_of,
        "devices": [_gpu_state(item, overview.stale.get(item.gpu.node)) for item in overview.gpus],
        "unread": [{"node": node, "error": error} for node, error in overview.unread.items()],
        "stale": overview.stale,
        "bookings": list(map(booking_document, overview.bookings)),
    }


def read_overview(document: OverviewDocument) -> Overview:
    """Return the overview that a server's document describes."""
    return from_keys(
        Overview,
        document,
        gpus=tuple(map(_read_gpu_state, document["devices"])),
        unread={unread["node"]: unread["error"] for unread in document["unread"]},
        bookings=read_bookings(document["bookings"]),
    )


class MaintenanceDocument(TypedDict):
    """A period in which some GPUs cannot be booked, with the bookings that overlap it."""

    id: int | None
    """Null if the maintenance was not added."""
    hardware: Hardware
    start: datetime
    end: datetime | None
    """Null means that it lasts until an admin ends it."""
    reason: str | None
    bookings: list[BookingDocument]
    cuts: list[CutDocument]
    """With `cancel`, this says what each of the bookings loses."""
    applied: bool
    """False after a dry run, or if it would cut a booking that was not agreed."""
    version: int
    maintenance: Maintenance
    """This repeats the first five keys."""
    hits: list[BookingDocument]
    """This repeats `bookings`."""


def maintenance_document(impact: MaintenanceImpact) -> MaintenanceDocument:
    """Return the document of a maintenance period and the bookings that it affects."""
    period, bookings = impact.maintenance, list(map(booking_document, impact.hits))
    return {
        "id": period.id if impact.applied else None,
        "hardware": period.hardware,
        "start": period.start,
        "end": period.end,
        "reason": period.reason,
        "bookings": bookings,
        "cuts": list(map(cut_document, impact.cuts)),
        "applied": impact.applied,
        "version": impact.version,
        "maintenance": period,
        "hits": bookings,
    }


def read_maintenance(document: MaintenanceDocument) -> MaintenanceImpact:
    """Return the maintenance and its impact that a server's document describes."""
    hits, cuts = read_bookings(document["bookings"]), tuple(map(read_cut, document["cuts"]))
    return from_keys(MaintenanceImpact, document, hits=hits, cuts=cuts)
