"""The JSON shapes of usage reports and of notices."""

from datetime import datetime

from typing_extensions import TypedDict

from hive.reserve.api.documents import from_keys
from hive.reserve.domain.notices import Channel, Delivery, DeliveryState, Kind, Notice, StoredNotice
from hive.reserve.domain.reports import By, Report, ReportPart, UsageRow


class UsageRowDocument(TypedDict):
    """The GPU-hours of one user, group or node. A booked hour is used, idle or unwatched.

    The keys that end in `_gpu_hours` are rounded to six places, and the short ones are not.
    """

    name: str | None
    """Null stands for the processes of unknown owners, or for the users who are in no group."""
    simulated: bool
    booked_gpu_hours: float
    used_gpu_hours: float
    idle_gpu_hours: float
    unwatched_gpu_hours: float
    unbooked_gpu_hours: float
    idle_cost: float | None
    """The idle and the free hours cost this many US dollars."""
    free_gpu_hours: float
    """A node's GPUs were neither booked nor in use for this long. Only nodes have any."""
    booked: float
    used: float
    idle: float
    unwatched: float
    unbooked: float
    free: float


def usage_row_document(row: UsageRow) -> UsageRowDocument:
    """Return the document of one row of a usage report."""
    return {
        "name": row.name,
        "simulated": row.simulated,
        "booked_gpu_hours": round(row.booked, 6),
        "used_gpu_hours": round(row.used, 6),
        "idle_gpu_hours": round(row.idle, 6),
        "unwatched_gpu_hours": round(row.unwatched, 6),
        "unbooked_gpu_hours": round(row.unbooked, 6),
        "idle_cost": row.idle_cost,
        "free_gpu_hours": round(row.free, 6),
        "booked": row.booked,
        "used": row.used,
        "idle": row.idle,
        "unwatched": row.unwatched,
        "unbooked": row.unbooked,
        "free": row.free,
    }


class UsagePeriodDocument(TypedDict):
    """The GPU-hours of one period."""

    start: datetime
    end: datetime
    rows: list[UsageRowDocument]


class ReportDocument(UsagePeriodDocument):
    """A report of how many GPU-hours were booked, and of how they were used."""

    by: By
    parts: list[UsagePeriodDocument]
    """With `per`, these are the days, weeks or months. Their rows add up to `rows`."""


def report_document(report: Report) -> ReportDocument:
    """Return the document of a usage report."""
    return {"by": report.by, **_period(report), "parts": list(map(_period, report.parts))}


def _period(period: Report | ReportPart) -> UsagePeriodDocument:
    return {
        "start": period.start,
        "end": period.end,
        "rows": list(map(usage_row_document, period.rows)),
    }


class DeliveryDocument(TypedDict):
    """The delivery of a notice to one address."""

    channel: Channel
    address: str
    """A mail address, a webhook's name, or ACCOUNT@NODE for terminals."""
    personal: bool
    """True if the address leads to the notice's user."""
    state: DeliveryState
    tries: int
    error: str | None


class NoticeDocument(TypedDict):
    """A message from the watcher to a user or to the admins."""

    id: int
    at: datetime
    kind: Kind
    user: str | None
    admins: bool
    """True if the admins get the notice too."""
    title: str
    text: str
    routed: bool
    """True once the watcher has worked out the deliveries."""
    deliveries: list[DeliveryDocument]


def notice_document(stored: StoredNotice) -> NoticeDocument:
    """Return the document of a notice and its deliveries."""
    return {
        "id": stored.id,
        "at": stored.at,
        "kind": stored.notice.kind,
        "user": stored.notice.user,
        "admins": stored.notice.admins,
        "title": stored.notice.title,
        "text": stored.notice.text,
        "routed": stored.routed,
        "deliveries": [
            {
                "channel": delivery.channel,
                "address": delivery.address,
                "personal": delivery.personal,
                "state": delivery.state,
                "tries": delivery.tries,
                "error": delivery.error,
            }
            for delivery in stored.deliveries
        ],
    }


def read_notice(document: NoticeDocument) -> StoredNotice:
    """Return the notice that a server's document describes, without its deduplication key."""
    deliveries = tuple(from_keys(Delivery, delivery) for delivery in document["deliveries"])
    content = from_keys(Notice, document, key="")
    return from_keys(StoredNotice, document, notice=content, deliveries=deliveries)
