"""Why a request does not fit, and when it would."""

from datetime import datetime, timedelta

from hive.core import RefusedError, fold_names, format_memory, format_time, plural
from hive.reserve.domain.nodes import Gpu
from hive.reserve.domain.placement import Pool, Shape, candidates
from hive.reserve.domain.requests import BookingRequest, NoRoomError
from hive.reserve.domain.spans import moment
from hive.reserve.service.descriptions import HOW_TO_GET_GPUS
from hive.reserve.service.obstacles import (
    MAX_REASONS,
    obstacles,
    over_quota,
    sentence,
    too_far_ahead,
    unread_nodes,
)
from hive.reserve.service.planning import Planner
from hive.reserve.service.stock import GpuSnapshot

SEE_EVERY_GPU = "`hive reserve` shows every GPU."


def require_enough(request: BookingRequest, stock: GpuSnapshot, pool: Pool) -> None:
    """Refuse what would not fit in an empty calendar either."""
    count = request.count or 1
    if sum(len(node.offered) >= count for node in pool.nodes) >= request.nodes:
        return
    if pool.nodes:
        lack, reasons, remedy = _too_few(request, count, pool)
    elif pool.sightings:
        return  # Only split GPUs were named, which the obstacles will say.
    else:
        lack, reasons, remedy = _none(request, stock)
    unread = stock.survey.unread
    message = sentence(lack, reasons + unread_nodes(unread))
    remedy = _how_to_name(stock) or remedy
    raise (NoRoomError if unread else RefusedError)(message, remedy=remedy)


def refusal(planner: Planner, stock: GpuSnapshot | None, *, fits: int | None) -> RefusedError:
    """`fits` is the earliest start. Without `stock` it is about moving a booking."""
    message = _message(planner, stock)
    by_name = _how_to_name(stock) if stock else None
    if fits is not None:
        remedy = _when(planner, fits, hint=stock is not None)
        return NoRoomError(message, remedy=_both(remedy, by_name), fits_at=moment(fits))
    if planner.doubtful and planner.earliest(hopeful=True) is not None:
        remedy = "It can fit once those GPUs are idle and can be read: --wait waits for that."
        return NoRoomError(message, remedy=_both(remedy, by_name))
    remedy = "It would not fit within a year. Ask for fewer GPUs or less time, or ask an admin."
    return RefusedError(message, remedy=by_name or remedy)


def _message(planner: Planner, stock: GpuSnapshot | None) -> str:
    wish = planner.wish
    if excess := planner.excess(wish.span):
        return over_quota(excess, wish.holder)
    small = (
        node.offered for node in wish.pool.nodes if len(node.offered) < (wish.shape.count or 1)
    )
    no_use = frozenset().union(*small)
    gpus = [one for one in wish.pool.sightings.values() if one.gpu.id not in no_use]
    when = f" at {format_time(moment(wish.start))}" if wish.start > planner.now else ""
    unread = unread_nodes(stock.survey.unread) if stock and planner.for_now else []
    return sentence(_lack(wish.shape) + when, obstacles(planner, wish.span, gpus) + unread)


def _lack(shape: Shape) -> str:
    if shape.count is None:
        return "Not all of those GPUs are free"
    if shape.nodes > 1:
        return f"No {shape.nodes} nodes have {plural(shape.count, 'free GPU')} each"
    return "No GPU is free" if shape.count == 1 else f"No node has {shape.count} free GPUs"


def _when(planner: Planner, fits: int, *, hint: bool) -> str:
    opening = f"It would fit from {format_time(_whole_minute(moment(fits)))}"
    if limit := too_far_ahead(planner, fits):
        return f"{opening}, but the {limit}."
    return f"{opening}: --earliest books that, and --wait waits for it." if hint else f"{opening}."


def _whole_minute(when: datetime) -> datetime:
    """Rounded up, so that the time shown is not one at which the GPUs are still held."""
    whole = when.replace(second=0, microsecond=0)
    return whole if whole == when else whole + timedelta(minutes=1)


def _too_few(request: BookingRequest, count: int, pool: Pool) -> tuple[str, list[str], str]:
    sizes = [len(node.offered) for node in pool.nodes]
    gpus = plural(count, "GPU") + _criteria(request)
    if count > max(sizes):
        several = len(sizes) > 1 and request.nodes == 1
        remedy = "--nodes 2 books that many on each of two nodes. " if several else ""
        return f"No node has {gpus} to book", [f"the most is {max(sizes)}"], remedy + SEE_EVERY_GPU
    enough = sum(size >= count for size in sizes)
    reason = f"only {enough} {'does' if enough == 1 else 'do'}"
    return f"No {request.nodes} nodes have {gpus} each", [reason], SEE_EVERY_GPU


def _none(request: BookingRequest, stock: GpuSnapshot) -> tuple[str, list[str], str]:
    nodes = fold_names(target.node.name for target in stock.survey.targets)
    others = sorted({_kind(one.gpu) for one in candidates(stock.sightings, stock.scope)})
    if others and (criteria := _criteria(request)):
        return f"No GPU{criteria} is on {nodes}", [], f"There is {', '.join(others[:MAX_REASONS])}."
    return f"No GPU to book was found on {nodes}", [], HOW_TO_GET_GPUS


def _criteria(request: BookingRequest) -> str:
    memory = request.min_memory_mib
    return (f" of the model '{request.model}'" if request.model else "") + (
        f" with {format_memory(memory)}" if memory else ""
    )


def _kind(gpu: Gpu) -> str:
    memory = f" ({format_memory(gpu.memory_total_mib)})" if gpu.memory_total_mib else ""
    return f"{gpu.model or 'an unknown model'}{memory}"


def _how_to_name(stock: GpuSnapshot) -> str | None:
    """How to get the selected GPUs that are not booked unasked."""
    left_out = stock.scope.selected - {
        one.gpu.id for one in candidates(stock.sightings, stock.scope)
    }
    gpus = [
        one.gpu for one in stock.sightings if one.gpu.id in left_out and one.condition == "ready"
    ]
    if slices := [gpu for gpu in gpus if gpu.parent]:
        return f"MIG slices are booked only by name, such as --on {slices[0].name}."
    nodes = fold_names(gpu.node for gpu in gpus)
    return f"Simulated GPUs are booked only by name: --on '{nodes}'." if gpus else None


def _both(remedy: str, other: str | None) -> str:
    return f"{remedy} {other}" if other else remedy
