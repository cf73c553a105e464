"""The `exposed-communication` and `straggler` checks, which compare ranks with each other."""

import shlex
import statistics
from collections.abc import Sequence

from hive.profiler.analysis.findings.faults import (
    Fault,
    costliest_event,
    format_ns,
    format_share,
    mean,
)
from hive.profiler.analysis.labels import ACTIVITY_LABELS, format_time_us
from hive.profiler.analysis.ranks import slowest
from hive.profiler.analysis.results import RankTotals
from hive.profiler.analysis.timeline import Timeline
from hive.profiler.trace import Kind


def exposed_communication(timelines: Sequence[Timeline]) -> Fault | None:
    """Check for communication that does not overlap with compute.

    It is measured on the rank that has the least, because the others' excess is time spent waiting
    for that rank.
    """
    ranks = {timeline.trace.rank for timeline in timelines}
    faults = [fault for timeline in timelines if (fault := _exposed_on_rank(timeline))]
    if not faults:
        return None
    fault = min(faults, key=lambda fault: fault.share)
    if len(ranks) > 1:
        fault.evidence.append(f"That is on rank {fault.rank}, which waits the least.")
    else:
        fault.evidence.append(
            "Some of it may be waiting for a slower rank, as the other ranks' traces would show."
        )
    return fault


def _exposed_on_rank(timeline: Timeline) -> Fault | None:
    kinds = (Kind.COMMUNICATION, Kind.COLLECTIVE)
    communicating = [device for device in timeline.devices if device.comm_ns]
    if not communicating and not (timeline.trace.kind == Kind.COLLECTIVE).any():
        return None
    exposed = [spans.total for spans in timeline.exposed_communication() if len(spans)]
    lost_ns, window_ns = mean(exposed), timeline.window.total
    evidence = [
        f"Communication ran with no compute beside it for {format_share(lost_ns, window_ns)}."
    ]
    if communicating:
        total = mean(device.comm_ns for device in communicating)
        hidden = total - mean(device.exposed.total for device in communicating)
        evidence.append(f"Compute hid {hidden / total:.0%} of its {format_ns(total)}.")
    return Fault(
        timeline.trace.rank,
        lost_ns,
        window_ns,
        "Compute stops while data travels between devices or ranks.",
        [*evidence, costliest_event(timeline.trace, *kinds)[1]],
        [
            "Compute more for each exchange: a larger batch, or gradient accumulation with "
            "no_sync().",
            "Overlap the two: async_op=True, smaller DDP buckets, or FSDP's prefetching.",
            "Send less, such as gradients in bfloat16, and check with NCCL_DEBUG=INFO that the "
            "fast network is in use.",
        ],
    )


def straggler(timelines: Sequence[Timeline], ranks: Sequence[RankTotals]) -> Fault | None:
    """Check for one rank that has more work of its own than the rest."""
    if not (slow := slowest(ranks)):
        return None
    others = [rank for rank in ranks if rank is not slow]
    usual = statistics.median(rank.own_us for rank in others)
    waiting = statistics.median(rank.waiting_us for rank in others)
    unit = "in a median step" if all(rank.steps for rank in ranks) else "in the same time"
    peers = f"rank {others[0].rank}" if len(others) == 1 else "the median of the others"
    evidence = [
        f"Outside communication it takes {format_time_us(slow.own_us)} {unit}, "
        f"against {format_time_us(usual)} for {peers}."
    ]
    if waiting:
        evidence.append(
            f"It waits {format_time_us(slow.waiting_us)} in communication, "
            f"against {format_time_us(waiting)} for {peers}."
        )
    files = {timeline.trace.rank: str(timeline.trace.file) for timeline in timelines}
    typical = sorted(others, key=lambda rank: rank.own_us)[len(others) // 2]
    diff = shlex.join(["hive", "profile", "diff", files[typical.rank], files[slow.rank]])
    return Fault(
        slow.rank,
        (slow.own_us - usual) * 1000 * (steps := _step_count(slow, ranks)),
        (slow.own_us + slow.waiting_us) * 1000 * steps,
        f"Rank {slow.rank} is slower than the rest, and a job moves at its slowest rank's pace.",
        evidence + _largest_difference(timelines, slow.rank),
        [
            "Check that ranks get equal work: batch sizes, sequence lengths, and logging or "
            "checkpoints on one rank alone.",
            "Look at that rank's node for a throttled or shared GPU, busy cores or a slow disk.",
            f"Compare its trace with a typical rank's: {diff}",
        ],
    )


def _step_count(slow: RankTotals, ranks: Sequence[RankTotals]) -> int:
    return slow.steps.count if slow.steps and all(rank.steps for rank in ranks) else 1


def _largest_difference(timelines: Sequence[Timeline], rank: int | None) -> list[str]:
    shares = [
        (timeline.trace.rank == rank, _activity_shares(timeline))
        for timeline in timelines
        if len(timeline.window)
    ]

    def mean_share(name: str, *, slow: bool) -> float:
        return mean(share.get(name, 0) for is_slow, share in shares if is_slow == slow)

    names = sorted({name for _, share in shares for name in share})
    name = max(names, key=lambda name: mean_share(name, slow=True) - mean_share(name, slow=False))
    slow_share, other_share = mean_share(name, slow=True), mean_share(name, slow=False)
    if slow_share <= other_share:
        return []
    return [f"It spends {slow_share:.0%} of its time {name}, and the others {other_share:.0%}."]


def _activity_shares(timeline: Timeline) -> dict[str, float]:
    window_ns, devices = timeline.window.total, timeline.devices
    if not devices:
        times = timeline.host.time_by_activity(timeline.window)
        return {ACTIVITY_LABELS[name]: time / window_ns for name, time in times.items()}
    shares = {"computing on the device": mean(device.compute_ns / window_ns for device in devices)}
    for device in devices:
        for name, time in timeline.host.time_by_activity(timeline.window - device.busy).items():
            label = f"with an idle device, {ACTIVITY_LABELS[name]}"
            shares[label] = shares.get(label, 0) + time / window_ns / len(devices)
    return shares
