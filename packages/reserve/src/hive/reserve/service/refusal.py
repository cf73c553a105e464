"""Why a request does not fit, in words."""

from collections.abc import Iterable, Mapping, Sequence

from hive.core import RefusedError, fold_names, format_time
from hive.reserve.domain.availability import Availability
from hive.reserve.domain.devices import Gpu, fold_gpus
from hive.reserve.domain.placement import Scope, by_node, candidates
from hive.reserve.service.survey import Survey

MAX_REASONS = 6
HOW_TO_GET_GPUS = (
    "Add your GPU machines with `hive nodes add`, or start a simulated sandbox with "
    "`hive cluster up`."
)


def refusal(count: int, gpus: Sequence[Availability], scope: Scope, survey: Survey) -> RefusedError:
    considered = candidates(gpus, scope)
    sizes = {node: len(own) for node, own in by_node(considered).items()}
    if not considered:
        lack = f"No GPU to book was found on {fold_names(t.node.name for t in survey.targets)}"
        reasons, remedy = [], HOW_TO_GET_GPUS
    elif sizes and count > max(sizes.values()):
        lack = f"No node has {count} GPUs to book"
        reasons = [f"the most is {max(sizes.values())}"]
        remedy = "A booking is on one node. `hive reserve` shows every GPU."
    else:
        lack = "No GPU is free" if count == 1 else f"No node has {count} free GPUs"
        reasons = _obstacles(c for c in considered if sizes.get(c.gpu.node_id, count) >= count)
        remedy = "Ask for fewer or try later. `hive reserve` shows every GPU."
    passed_over = _passed_over(gpus, considered, scope)
    return RefusedError(
        _sentence(lack, reasons + _unread(survey.unread)),
        remedy=_how_to_name(passed_over) if passed_over else remedy,
    )


def _sentence(opening: str, reasons: list[str]) -> str:
    if len(reasons) > MAX_REASONS:
        reasons = [*reasons[:MAX_REASONS], f"and {len(reasons) - MAX_REASONS} more"]
    return f"{opening}: {'; '.join(reasons)}." if reasons else f"{opening}."


def _obstacles(gpus: Iterable[Availability]) -> list[str]:
    """Each reason with its GPUs, starting with the bookings that end first."""
    taken = [one for one in gpus if one.status != "free"]
    taken.sort(key=lambda one: (0, one.holder.end) if one.holder else (1,))
    groups: dict[str, list[Gpu]] = {}
    for one in taken:
        groups.setdefault(_obstacle(one), []).append(one.gpu)
    return [f"{fold_gpus(own)} {reason}" for reason, own in groups.items()]


def _obstacle(one: Availability) -> str:
    if one.status == "booked" and (holder := one.holder):
        return f"held by {holder.user} until {format_time(holder.end)} (booking {holder.booking})"
    if one.status == "busy":
        return f"in use by {', '.join(one.sighting.users)}"
    if one.sighting.error:
        return f"broken ({one.sighting.error.rstrip('.')})"
    return "split into MIG slices" if one.status == "split" else "in an unknown state"


def _unread(unread: Mapping[str, str]) -> list[str]:
    if len(unread) > 1:
        return [f"{fold_names(unread)} could not be read"]
    return [f"{node} could not be read ({error.rstrip('.')})" for node, error in unread.items()]


def _passed_over(
    gpus: Sequence[Availability], considered: list[Availability], scope: Scope
) -> list[Gpu]:
    left_out = scope.selected - {one.gpu.id for one in considered}
    return [one.gpu for one in gpus if one.status == "free" and one.gpu.id in left_out]


def _how_to_name(passed_over: list[Gpu]) -> str:
    if slices := [gpu for gpu in passed_over if gpu.parent]:
        return f"MIG slices are booked only by name, such as --on {slices[0].name}."
    nodes = fold_names(gpu.node for gpu in passed_over)
    return f"Simulated GPUs are booked only by name: --on '{nodes}'."
