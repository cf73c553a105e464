"""Giving an upcoming booking equal GPUs in place of failed ones."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from hive.reserve.domain.bookings import Booking, Hold, holds_by_node, in_order
from hive.reserve.domain.nodes import Gpu, GpuStatus
from hive.reserve.domain.placement import Pool, Shape
from hive.reserve.domain.spans import tick, ticks
from hive.reserve.service.planning import PlacementRequest, Planner
from hive.reserve.service.stock import GpuSnapshot
from hive.reserve.store.database import Transaction


def replace_gpus(
    tx: Transaction, user: str, booking: Booking, failed: Collection[str], stock: GpuSnapshot
) -> Booking | None:
    """All of them, within the holder's grants, or else None and no change.

    GPUs that were on one node stay on one node: the same if it has room, or else all move together.
    """
    nodes = holds_by_node(booking)
    ready = [one for one in stock.sightings if one.condition == "ready"]
    spare = [one for one in ready if all(one.gpu.id != hold.gpu.id for hold in booking.holds)]

    def equals(holds: Sequence[Hold], among: Sequence[GpuStatus]) -> list[Hold] | None:
        gpus = _equals(tx, user, booking, holds, among, stock)
        return [replace(h, gpu=gpu) for h, gpu in zip(holds, gpus, strict=True)] if gpus else None

    for node_id, holds in list(nodes.items()):
        if not (lost := [hold for hold in holds if hold.gpu.id in failed]):
            continue
        if beside := equals(lost, [one for one in spare if one.gpu.node_id == node_id]):
            nodes[node_id] = [hold for hold in holds if hold not in lost] + beside
        elif apart := equals(holds, [one for one in spare if one.gpu.node_id not in nodes]):
            nodes[node_id], nodes[apart[0].gpu.node_id] = [], apart
        else:
            return None
    moved = in_order(hold for holds in nodes.values() for hold in holds)
    return tx.bookings.save_with_other_gpus(replace(booking, holds=moved))


def _equals(
    tx: Transaction,
    user: str,
    booking: Booking,
    holds: Sequence[Hold],
    among: Sequence[GpuStatus],
    stock: GpuSnapshot,
) -> list[Gpu] | None:
    kinds = {_kind(hold.gpu) for hold in holds}
    offered = [one for one in among if kinds == {_kind(one.gpu)}]
    if not offered or not holds[0].gpu.model:
        return None
    wish = PlacementRequest(
        asker=user,
        holder=booking.user,
        pool=Pool(offered, everything=stock.sightings, expiries=stock.survey.expiries),
        shape=Shape(count=len(holds)),
        start=tick(holds[0].start),
        length=ticks(max(hold.end for hold in holds) - holds[0].start),
        made_at=tick(booking.created_at),
        replaces=booking.id,
    )
    return Planner(tx, wish).place(wish.span)


def _kind(gpu: Gpu) -> tuple[str | None, int]:
    """To the GiB, since drivers and ECC differ in what they keep back."""
    return gpu.model, round((gpu.memory_total_mib or 0) / 1024)
