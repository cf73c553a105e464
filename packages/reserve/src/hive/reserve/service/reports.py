"""The use cases for reports: GPU-hours over a period, and the audit log."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, tzinfo
from zoneinfo import ZoneInfo

from hive.core import InputError, Node, format_time
from hive.reserve.domain.catalog import Catalog
from hive.reserve.domain.nodes import UNKNOWN_USER
from hive.reserve.domain.reports import (
    NOBODY,
    AuditEntry,
    BookedTime,
    By,
    Per,
    Report,
    ReportPart,
    UsageKey,
    UsageTotals,
    share_of,
    split_period,
    summed,
)
from hive.reserve.domain.spans import DAY, Span, moment, span, tick
from hive.reserve.domain.validation import (
    check_count,
    check_period,
    check_text,
    check_times,
    check_zone,
)
from hive.reserve.service import permissions
from hive.reserve.service.unit_of_work import UnitOfWork
from hive.reserve.store.database import Transaction

_MAX_FILTER_LENGTH = 200


class ReportService:
    """Reports how the GPUs were used, and who changed what."""

    def __init__(self, uow: UnitOfWork) -> None:
        self._uow = uow

    def usage(
        self,
        user: str,
        *,
        start: datetime,
        end: datetime | None = None,
        by: By = "user",
        per: Per | None = None,
        zone: str = "UTC",
    ) -> Report:
        """Return the period's usage, and with `per` that of each day, week or month in `zone`.

        Everyone may see it, as they may see every booking.
        """
        check_period(start, end, "period")
        check_zone(zone)
        nodes = self._uow.fleet.inventory()
        with self._uow.read() as tx:
            return _usage(tx, start, end, nodes, by=by, per=per, zone=ZoneInfo(zone))

    def audit(
        self,
        user: str,
        *,
        subject: str | None = None,
        actor: str | None = None,
        since: datetime | None = None,
        before: int | None = None,
        limit: int = 100,
    ) -> list[AuditEntry]:
        """Return the newest audit entries, oldest first.

        Only admins see the entries that are not about bookings.
        """
        check_count(limit, "entries")
        check_times(since)
        check_text(subject, "subject", _MAX_FILTER_LENGTH)
        check_text(actor, "user's name", _MAX_FILTER_LENGTH)
        with self._uow.read() as tx:
            restricted = not permissions.may_administer(tx, user)
            return tx.audit.newest(
                limit,
                subject=subject,
                actor=actor,
                since=since,
                only_bookings=restricted,
                before=before,
            )


def _usage(
    tx: Transaction,
    start: datetime,
    end: datetime | None,
    nodes: Iterable[Node],
    *,
    by: By,
    per: Per | None,
    zone: tzinfo,
) -> Report:
    """Return the usage of exactly this period, as far as it has passed."""
    if start >= tx.now:
        raise InputError(f"The start, {format_time(start)}, is in the future.")
    first, last = whole = span(start, min(end or tx.now, tx.now))
    names, prices = _row_names(tx, by), gpu_prices(nodes, tx.nodes.catalog())
    # A usage record that crosses the period's start or end reaches up to a day beyond it.
    holds = tx.usage.holds((first - DAY, last + DAY))
    booked = {key: BookedTime(spans) for key, spans in holds.items()}
    parts, total = [], defaultdict[UsageKey, UsageTotals](UsageTotals)
    for part in split_period(whole, per, zone) if per else [whole]:
        totals = _totals_in(tx, part, booked)
        for key, usage in totals.items():
            total[key].add(usage)
        if per:
            rows = tuple(summed(totals, names, prices))
            parts.append(ReportPart(start=moment(part[0]), end=moment(part[1]), rows=rows))
    rows = tuple(summed(total, names, prices))
    return Report(start=moment(first), end=moment(last), by=by, rows=rows, parts=tuple(parts))


def gpu_prices(nodes: Iterable[Node], catalog: Catalog) -> dict[str, float]:
    """Return the hourly price of one GPU, by node id.

    A node's price is divided evenly among its GPUs. A GPU that is split counts as its MIG slices.
    """
    split = {gpu.parent for gpu in catalog.present}
    counts = Counter(gpu.node_id for gpu in catalog.present if gpu.id not in split)
    return {
        node.id: node.hourly_price / counts[node.id]
        for node in nodes
        if node.hourly_price is not None and counts[node.id]
    }


def _totals_in(
    tx: Transaction, period: Span, booked: Mapping[UsageKey, BookedTime]
) -> dict[UsageKey, UsageTotals]:
    totals = defaultdict(UsageTotals, tx.usage.inside(period))
    for record in tx.usage.cut_by(period):
        booked_time = booked.get(record.party) or BookedTime()
        totals[record.party].add(share_of(record, period, booked_time, tick(tx.now)))
    for key, booked_time in booked.items():
        if time := booked_time.within(period):
            totals[key].booked = time
    return {key: usage for key, usage in totals.items() if usage != UsageTotals()}


def _row_names(tx: Transaction, by: By) -> Callable[[UsageKey], Iterable[str | None]]:
    """Return a function that names the report's rows to which a usage key contributes."""
    if by == "node":
        nodes = tx.nodes.catalog().nodes
        return lambda key: [nodes.get(key.node_id, key.node_id)]
    if by == "user":
        special: dict[str, list[str | None]] = {NOBODY: [], UNKNOWN_USER: [None]}
        return lambda key: special.get(key.user, [key.user])
    if by != "group":
        raise InputError(f"A report cannot be by '{by}'.", remedy="Choose user, group or node.")
    policy = tx.rules.policy()
    groups = {user.name: user.groups for user in policy.rules.users} | {UNKNOWN_USER: ()}
    return lambda key: (
        [] if key.user == NOBODY else groups.get(key.user, policy.default_groups) or [None]
    )


def latest_change_id(tx: Transaction) -> int:
    """Return the id of the newest audit entry, which rises with every change to the calendar."""
    newest = tx.audit.newest(1, subject=None, actor=None, since=None, only_bookings=False)
    return newest[0].id if newest else 0
