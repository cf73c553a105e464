"""Explains why a request does not fit, and when it would."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from hive.core import RefusedError, fold_names, format_duration, format_memory, format_time, plural
from hive.reserve.domain.availability import Holder
from hive.reserve.domain.blackouts import Blackout
from hive.reserve.domain.nodes import Gpu, GpuStatus, fold_gpus
from hive.reserve.domain.placement import Pool, Shape, candidates
from hive.reserve.domain.quotas import Excess
from hive.reserve.domain.requests import GpuRequest, NoRoomError
from hive.reserve.domain.rules import Grant, Maintenance
from hive.reserve.domain.spans import Span, moment, tick, ticks
from hive.reserve.service import descriptions
from hive.reserve.service.bookings.planner import Planner
from hive.reserve.service.descriptions import HOW_TO_GET_GPUS
from hive.reserve.service.nodes.catalog import GpuSnapshot

MAX_REASONS = 6
MAX_GRANTS_NAMED = 3


def sentence(opening: str, reasons: Sequence[str]) -> str:
    """Join an opening and the first few reasons into one sentence."""
    if len(reasons) > MAX_REASONS:
        reasons = [*reasons[:MAX_REASONS], f"and {len(reasons) - MAX_REASONS} more"]
    return f"{opening}: {'; '.join(reasons)}." if reasons else f"{opening}."


def check_length(planner: Planner) -> None:
    """Refuse a request that is longer than a limit allows."""
    placement = planner.placement
    for limit in planner.terms.limits:
        if limit.max_duration and placement.length > ticks(limit.max_duration):
            raise RefusedError(
                f"The limit '{limit.name}' allows {placement.holder} bookings of at most "
                f"{format_duration(limit.max_duration)}.",
                remedy="Ask for less time.",
            )


def too_far_ahead(planner: Planner, start: int) -> str | None:
    """Describe the limit that this start would break, as part of a sentence, or return None."""
    for limit in planner.terms.limits:
        if limit.max_ahead and start - planner.now > ticks(limit.max_ahead):
            return (
                f"limit '{limit.name}' lets {planner.placement.holder} book at most "
                f"{format_duration(limit.max_ahead)} ahead"
            )
    return None


def over_quota(excess: Excess, holder: str) -> str:
    """Return a sentence that says which quota is exceeded, and by how much."""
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
    """Describe why GPUs are unavailable, starting with the bookings that end first."""
    holders, blackouts = planner.holders(period), list(planner.blackouts(period))
    groups: dict[str, list[Gpu]] = {}
    for status in sorted(gpus, key=lambda status: _by_end_of_hold(holders.get(status.gpu.id))):
        blackout = next(
            (blackout for blackout in blackouts if status.gpu.id in blackout.gpus), None
        )
        if reason := _obstacle(planner, status, blackout, holders.get(status.gpu.id)):
            groups.setdefault(reason, []).append(status.gpu)
    return [f"{fold_gpus(group)} {reason}" for reason, group in groups.items()]


def unread_nodes(unread: Mapping[str, str]) -> list[str]:
    """Describe the nodes that could not be read, with the error if there is only one."""
    if len(unread) > 1:
        return [f"{fold_names(unread)} could not be read"]
    return [f"{node} could not be read ({error.rstrip('.')})" for node, error in unread.items()]


def _by_end_of_hold(holder: Holder | None) -> tuple[int, ...]:
    return (0, tick(holder.end)) if holder else (1,)


def _obstacle(
    planner: Planner, status: GpuStatus, blackout: Blackout | None, holder: Holder | None
) -> str | None:
    if status.condition == "broken":
        return f"broken ({(status.error or '').rstrip('.')})"
    if status.condition == "split":
        return "split into MIG slices"
    if blackout:
        return _describe_blackout(planner, blackout)
    if holder:
        when = _during(planner, holder.start, holder.end)
        return f"held by {holder.user}{when} (booking {holder.booking})"
    if status.gpu.id not in planner.unpredictable:
        return None
    if status.condition == "unknown":
        return "in an unknown state" + (
            f" ({status.warning.rstrip('.')})" if status.warning else ""
        )
    return f"in use by {', '.join(status.seen_by(planner.placement.requester).users)}"


def _describe_blackout(planner: Planner, blackout: Blackout) -> str:
    cause, holder = blackout.cause, planner.placement.holder
    if isinstance(cause, datetime):
        return f"on a node that expires at {format_time(cause)}"
    if isinstance(cause, Maintenance):
        reason = f" ({' '.join(cause.reason.split())})" if cause.reason else ""
        return f"in maintenance{_during(planner, cause.start, cause.end)}{reason}"
    if not cause:
        return f"in no grant of {holder}'s"
    grants = " or ".join(_describe_grant(grant) for grant in cause[:MAX_GRANTS_NAMED])
    return f"outside {holder}'s grant {grants} at {format_time(moment(blackout.spans[0][0]))}"


def _describe_grant(grant: Grant) -> str:
    ends = (("from", grant.start), ("until", grant.end))
    terms = [
        descriptions.hours(grant.hours),
        *(f"{word} {format_time(at)}" for word, at in ends if at),
    ]
    return f"'{grant.name}' ({' '.join(filter(None, terms))})"


def _during(planner: Planner, start: datetime, end: datetime | None) -> str:
    since = f" from {format_time(start)}" if tick(start) > planner.now else ""
    return since + (f" until {format_time(end)}" if end else "")


SEE_EVERY_GPU = "`hive reserve` shows every GPU."


def require_enough(request: GpuRequest, gpu_snapshot: GpuSnapshot, pool: Pool) -> None:
    """Refuse a request that would not fit even in an empty calendar."""
    count = request.count or 1
    if sum(len(node.offered) >= count for node in pool.nodes) >= request.nodes:
        return
    if pool.nodes:
        lack, reasons, remedy = _too_few(request, count, pool)
    elif pool.statuses:
        return  # Only split GPUs were named, which `obstacles` will explain.
    else:
        lack, reasons, remedy = _no_match(request, gpu_snapshot)
    unread = gpu_snapshot.probe_result.unread
    message = sentence(lack, reasons + unread_nodes(unread))
    remedy = _how_to_name(gpu_snapshot) or remedy
    raise (NoRoomError if unread else RefusedError)(message, remedy=remedy)


def refusal(
    planner: Planner, gpu_snapshot: GpuSnapshot | None, *, fits: int | None
) -> RefusedError:
    """Return the error for a request that does not fit, with advice on what would.

    `fits` is the earliest possible start. `gpu_snapshot` is None when a booking is being moved.
    """
    message = _message(planner, gpu_snapshot)
    by_name = _how_to_name(gpu_snapshot) if gpu_snapshot else None
    if fits is not None:
        remedy = _earliest_start_remedy(planner, fits, hint=gpu_snapshot is not None)
        return NoRoomError(message, remedy=_join_remedies(remedy, by_name), fits_at=moment(fits))
    if planner.unpredictable and planner.earliest(optimistic=True) is not None:
        remedy = "It can fit once those GPUs are idle and can be read: --wait waits for that."
        return NoRoomError(message, remedy=_join_remedies(remedy, by_name))
    remedy = "It would not fit within a year. Ask for fewer GPUs or less time, or ask an admin."
    return RefusedError(message, remedy=by_name or remedy)


def _message(planner: Planner, gpu_snapshot: GpuSnapshot | None) -> str:
    placement = planner.placement
    if excess := planner.excess(placement.span):
        return over_quota(excess, placement.holder)
    small = (
        node.offered
        for node in placement.pool.nodes
        if len(node.offered) < (placement.shape.count or 1)
    )
    on_small_nodes = frozenset().union(*small)
    gpus = [
        status for status in placement.pool.statuses.values() if status.gpu.id not in on_small_nodes
    ]
    when = f" at {format_time(moment(placement.start))}" if placement.start > planner.now else ""
    unread = (
        unread_nodes(gpu_snapshot.probe_result.unread)
        if gpu_snapshot and planner.starts_soon
        else []
    )
    return sentence(
        _describe_shortage(placement.shape) + when,
        obstacles(planner, placement.span, gpus) + unread,
    )


def _describe_shortage(shape: Shape) -> str:
    if shape.count is None:
        return "Not all of those GPUs are free"
    if shape.nodes > 1:
        return f"No {shape.nodes} nodes have {plural(shape.count, 'free GPU')} each"
    return "No GPU is free" if shape.count == 1 else f"No node has {shape.count} free GPUs"


def _earliest_start_remedy(planner: Planner, fits: int, *, hint: bool) -> str:
    opening = f"It would fit from {format_time(_whole_minute(moment(fits)))}"
    if limit := too_far_ahead(planner, fits):
        return f"{opening}, but the {limit}."
    return f"{opening}: --earliest books that, and --wait waits for it." if hint else f"{opening}."


def _whole_minute(when: datetime) -> datetime:
    """Round up to a minute, so that the GPUs are free at the time that is shown."""
    whole = when.replace(second=0, microsecond=0)
    return whole if whole == when else whole + timedelta(minutes=1)


def _too_few(request: GpuRequest, count: int, pool: Pool) -> tuple[str, list[str], str]:
    sizes = [len(node.offered) for node in pool.nodes]
    gpus = plural(count, "GPU") + _criteria(request)
    if count > max(sizes):
        several = len(sizes) > 1 and request.nodes == 1
        remedy = "--nodes 2 books that many on each of two nodes. " if several else ""
        return f"No node has {gpus} to book", [f"the most is {max(sizes)}"], remedy + SEE_EVERY_GPU
    enough = sum(size >= count for size in sizes)
    reason = f"only {enough} {'does' if enough == 1 else 'do'}"
    return f"No {request.nodes} nodes have {gpus} each", [reason], SEE_EVERY_GPU


def _no_match(request: GpuRequest, gpu_snapshot: GpuSnapshot) -> tuple[str, list[str], str]:
    nodes = fold_names(target.node.name for target in gpu_snapshot.probe_result.targets)
    others = sorted(
        {_kind(status.gpu) for status in candidates(gpu_snapshot.statuses, gpu_snapshot.scope)}
    )
    if others and (criteria := _criteria(request)):
        return f"No GPU{criteria} is on {nodes}", [], f"There is {', '.join(others[:MAX_REASONS])}."
    return f"No GPU to book was found on {nodes}", [], HOW_TO_GET_GPUS


def _criteria(request: GpuRequest) -> str:
    memory = request.min_memory_mib
    return (f" of the model '{request.model}'" if request.model else "") + (
        f" with {format_memory(memory)}" if memory else ""
    )


def _kind(gpu: Gpu) -> str:
    memory = f" ({format_memory(gpu.memory_total_mib)})" if gpu.memory_total_mib else ""
    return f"{gpu.model or 'an unknown model'}{memory}"


def _how_to_name(gpu_snapshot: GpuSnapshot) -> str | None:
    """Say how to book the selected GPUs that are only given out by name, if there are any."""
    left_out = gpu_snapshot.scope.selected - {
        status.gpu.id for status in candidates(gpu_snapshot.statuses, gpu_snapshot.scope)
    }
    gpus = [
        status.gpu
        for status in gpu_snapshot.statuses
        if status.gpu.id in left_out and status.condition == "ready"
    ]
    if slices := [gpu for gpu in gpus if gpu.parent]:
        return f"MIG slices are booked only by name, such as --on {slices[0].name}."
    nodes = fold_names(gpu.node for gpu in gpus)
    return f"Simulated GPUs are booked only by name: --on '{nodes}'." if gpus else None


def _join_remedies(remedy: str, other: str | None) -> str:
    return f"{remedy} {other}" if other else remedy
