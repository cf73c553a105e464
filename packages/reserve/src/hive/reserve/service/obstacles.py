"""What stands in the way of a wish, in words."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from hive.core import RefusedError, fold_names, format_duration, format_time, plural
from hive.reserve.domain.availability import Holder
from hive.reserve.domain.blackouts import Blackout
from hive.reserve.domain.nodes import Gpu, GpuStatus, fold_gpus
from hive.reserve.domain.quotas import Excess
from hive.reserve.domain.rules import Grant, Maintenance
from hive.reserve.domain.spans import Span, moment, tick, ticks
from hive.reserve.service import descriptions
from hive.reserve.service.planning import Planner

MAX_REASONS = 6
MAX_GRANTS_NAMED = 3


def sentence(opening: str, reasons: Sequence[str]) -> str:
    if len(reasons) > MAX_REASONS:
        reasons = [*reasons[:MAX_REASONS], f"and {len(reasons) - MAX_REASONS} more"]
    return f"{opening}: {'; '.join(reasons)}." if reasons else f"{opening}."


def check_length(planner: Planner) -> None:
    wish = planner.wish
    for limit in planner.terms.limits:
        if limit.max_duration and wish.length > ticks(limit.max_duration):
            raise RefusedError(
                f"The limit '{limit.name}' allows {wish.holder} bookings of at most "
                f"{format_duration(limit.max_duration)}.",
                remedy="Ask for less time.",
            )


def too_far_ahead(planner: Planner, start: int) -> str | None:
    """The limit that this start would break, as the middle of a sentence."""
    for limit in planner.terms.limits:
        if limit.max_ahead and start - planner.now > ticks(limit.max_ahead):
            return (
                f"limit '{limit.name}' lets {planner.wish.holder} book at most "
                f"{format_duration(limit.max_ahead)} ahead"
            )
    return None


def over_quota(excess: Excess, holder: str) -> str:
    quota = excess.quota
    if excess.week is None:
        allowed, when = f"{plural(quota.gpus or 0, 'GPU')} at once", "at that time"
    else:
        allowed = f"{plural(quota.gpu_hours or 0, 'GPU-hour')} a week"
        when = f"in the week from {format_time(moment(excess.week[0]))}"
    used, asked = (f"{round(figure, 2):,.10g}" for figure in (excess.used, excess.asked))
    return (
        f"The quota '{quota.name}' allows {'its members together' if quota.pooled else holder} "
        f"{allowed}: this would add {asked} to the {used} booked {when}."
    )


def obstacles(planner: Planner, period: Span, gpus: Sequence[GpuStatus]) -> list[str]:
    """Each reason with its GPUs, starting with the bookings that end first."""
    holders, closures = planner.holders(period), list(planner.closures(period))
    groups: dict[str, list[Gpu]] = {}
    for one in sorted(gpus, key=lambda one: _release(holders.get(one.gpu.id))):
        closure = next((closure for closure in closures if one.gpu.id in closure.gpus), None)
        if reason := _obstacle(planner, one, closure, holders.get(one.gpu.id)):
            groups.setdefault(reason, []).append(one.gpu)
    return [f"{fold_gpus(own)} {reason}" for reason, own in groups.items()]


def unread_nodes(unread: Mapping[str, str]) -> list[str]:
    if len(unread) > 1:
        return [f"{fold_names(unread)} could not be read"]
    return [f"{node} could not be read ({error.rstrip('.')})" for node, error in unread.items()]


def _release(holder: Holder | None) -> tuple[int, ...]:
    return (0, tick(holder.end)) if holder else (1,)


def _obstacle(
    planner: Planner, one: GpuStatus, closure: Blackout | None, holder: Holder | None
) -> str | None:
    if one.condition == "broken":
        return f"broken ({(one.error or '').rstrip('.')})"
    if one.condition == "split":
        return "split into MIG slices"
    if closure:
        return _closed(planner, closure)
    if holder:
        when = _during(planner, holder.start, holder.end)
        return f"held by {holder.user}{when} (booking {holder.booking})"
    if one.gpu.id not in planner.doubtful:
        return None
    if one.condition == "unknown":
        return "in an unknown state" + (f" ({one.warning.rstrip('.')})" if one.warning else "")
    return f"in use by {', '.join(one.seen_by(planner.wish.asker).users)}"


def _closed(planner: Planner, closure: Blackout) -> str:
    cause, holder = closure.cause, planner.wish.holder
    if isinstance(cause, datetime):
        return f"on a node that expires at {format_time(cause)}"
    if isinstance(cause, Maintenance):
        reason = f" ({' '.join(cause.reason.split())})" if cause.reason else ""
        return f"in maintenance{_during(planner, cause.start, cause.end)}{reason}"
    if not cause:
        return f"in no grant of {holder}'s"
    grants = " or ".join(_grant(grant) for grant in cause[:MAX_GRANTS_NAMED])
    return f"outside {holder}'s grant {grants} at {format_time(moment(closure.spans[0][0]))}"


def _grant(grant: Grant) -> str:
    ends = (("from", grant.start), ("until", grant.end))
    terms = [descriptions.hours(grant.hours), *(f"{w} {format_time(at)}" for w, at in ends if at)]
    return f"'{grant.name}' ({' '.join(filter(None, terms))})"


def _during(planner: Planner, start: datetime, end: datetime | None) -> str:
    since = f" from {format_time(start)}" if tick(start) > planner.now else ""
    return since + (f" until {format_time(end)}" if end else "")
