"""Faults in how ranks work together."""

import shlex
import statistics
from collections.abc import Sequence

from hive.profiler.analysis.findings.cases import Case, duration, longest, mean, part
from hive.profiler.analysis.ranks import slowest
from hive.profiler.analysis.results import RankTotals
from hive.profiler.analysis.timeline import Timeline
from hive.profiler.analysis.wording import ACTIVITIES, time_text
from hive.profiler.trace import Kind


def exposed_communication(timelines: Sequence[Timeline]) -> Case | None:
    """Judged on the rank that has the least, since the others' excess is waiting for that one."""
    ranks = {timeline.trace.rank for timeline in timelines}
    cases = [case for timeline in timelines if (case := _exposed(timeline))]
    if not cases:
        return None
    case = min(cases, key=lambda case: case.share)
    if len(ranks) > 1:
        case.evidence.append(f"That is on rank {case.rank}, which waits the least.")
    else:
        case.evidence.append(
            "Some of it may be waiting for a slower rank; their traces would tell."
        )
    return case


def _exposed(timeline: Timeline) -> Case | None:
    kinds = (Kind.COMMUNICATION, Kind.COLLECTIVE)
    talking = [device for device in timeline.devices if device.comm_ns]
    if not talking and not (timeline.trace.kind == Kind.COLLECTIVE).any():
        return None
    exposed = [spans.total for spans in timeline.exposed_communication() if len(spans)]
    lost, whole = mean(exposed), timeline.window.total
    evidence = [f"Communication ran with no compute beside it for {part(lost, whole)}."]
    if talking:
        total = mean(device.comm_ns for device in talking)
        hidden = total - mean(device.exposed.total for device in talking)
        evidence.append(f"Compute hid {hidden / total:.0%} of its {duration(total)}.")
    return Case(
        timeline.trace.rank,
        lost,
        whole,
        "Compute stops while data travels between devices or ranks.",
        [*evidence, longest(timeline.trace, *kinds)[1]],
        [
            "Compute more for each exchange: a larger batch, or gradient accumulation with "
            "no_sync().",
            "Overlap the two: async_op=True, smaller DDP buckets, or FSDP's prefetching.",
            "Send less, such as gradients in bfloat16, and check with NCCL_DEBUG=INFO that the "
            "fast network is in use.",
        ],
    )


def straggler(timelines: Sequence[Timeline], ranks: Sequence[RankTotals]) -> Case | None:
    if not (slow := slowest(ranks)):
        return None
    others = [rank for rank in ranks if rank is not slow]
    usual = statistics.median(rank.own_us for rank in others)
    waiting = statistics.median(rank.waiting_us for rank in others)
    unit = "in a median step" if all(rank.steps for rank in ranks) else "in the same time"
    peers = f"rank {others[0].rank}" if len(others) == 1 else "the median of the others"
    evidence = [
        f"Outside communication it takes {time_text(slow.own_us)} {unit}, "
        f"against {time_text(usual)} for {peers}."
    ]
    if waiting:
        evidence.append(
            f"It waits {time_text(slow.waiting_us)} in communication, "
            f"against {time_text(waiting)} for {peers}."
        )
    files = {timeline.trace.rank: str(timeline.trace.file) for timeline in timelines}
    typical = sorted(others, key=lambda rank: rank.own_us)[len(others) // 2]
    diff = shlex.join(["hive", "profile", "diff", files[typical.rank], files[slow.rank]])
    return Case(
        slow.rank,
        (slow.own_us - usual) * 1000 * (steps := _steps_of(slow, ranks)),
        (slow.own_us + slow.waiting_us) * 1000 * steps,
        f"Rank {slow.rank} is slower than the rest, and a job moves at its slowest rank's pace.",
        evidence + _what_differs(timelines, slow.rank),
        [
            "Check that ranks get equal work: batch sizes, sequence lengths, and logging or "
            "checkpoints on one rank alone.",
            "Look at that rank's node for a throttled or shared GPU, busy cores or a slow disk.",
            f"Compare its trace with a typical rank's: {diff}",
        ],
    )


def _steps_of(slow: RankTotals, ranks: Sequence[RankTotals]) -> int:
    return slow.steps.count if slow.steps and all(rank.steps for rank in ranks) else 1


def _what_differs(timelines: Sequence[Timeline], rank: int | None) -> list[str]:
    shares = [(one.trace.rank == rank, _shares(one)) for one in timelines if len(one.window)]

    def of(name: str, *, slow: bool) -> float:
        return mean(share.get(name, 0) for is_slow, share in shares if is_slow == slow)

    names = sorted({name for _, share in shares for name in share})
    name = max(names, key=lambda name: of(name, slow=True) - of(name, slow=False))
    ours, theirs = of(name, slow=True), of(name, slow=False)
    if ours <= theirs:
        return []
    return [f"It spends {ours:.0%} of its time {name}, and the others {theirs:.0%}."]


def _shares(timeline: Timeline) -> dict[str, float]:
    whole, devices = timeline.window.total, timeline.devices
    if not devices:
        times = timeline.host.during(timeline.window)
        return {ACTIVITIES[name]: time / whole for name, time in times.items()}
    shares = {"computing on the device": mean(device.compute_ns / whole for device in devices)}
    for device in devices:
        for name, time in timeline.host.during(timeline.window - device.busy).items():
            label = f"with an idle device, {ACTIVITIES[name]}"
            shares[label] = shares.get(label, 0) + time / whole / len(devices)
    return shares
