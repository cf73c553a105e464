"""Runs every check, and turns the faults that cost enough time into findings."""

from collections.abc import Iterable, Sequence

from hive.profiler.analysis.findings.communication import exposed_communication, straggler
from hive.profiler.analysis.findings.faults import Fault
from hive.profiler.analysis.findings.host_bound import host_sync, launch_bound
from hive.profiler.analysis.findings.input_bound import input_bound
from hive.profiler.analysis.findings.recompilation import recompilation
from hive.profiler.analysis.results import Finding, RankTotals
from hive.profiler.analysis.timeline import Timeline

# The least share of the examined time that a fault must cost to be reported, by finding code.
MIN_SHARE = {
    "input-bound": 0.10,
    "launch-bound": 0.20,
    "host-sync": 0.10,
    "recompilation": 0.05,
    "exposed-communication": 0.15,
    "straggler": 0.10,
}


def run_checks(timelines: Sequence[Timeline], ranks: Sequence[RankTotals]) -> tuple[Finding, ...]:
    """Return the findings for a job, with the largest share of time at stake first."""
    timelines = [timeline for timeline in timelines if len(timeline.window)]
    faults: dict[str, Iterable[Fault | None]] = {
        "input-bound": map(input_bound, timelines),
        "launch-bound": map(launch_bound, timelines),
        "host-sync": map(host_sync, timelines),
        "recompilation": map(recompilation, timelines),
        "exposed-communication": [exposed_communication(timelines)],
        "straggler": [straggler(timelines, ranks)],
    }
    findings = [
        _finding(code, significant, ranks)
        for code, results in faults.items()
        if (significant := [fault for fault in results if fault and fault.share >= MIN_SHARE[code]])
    ]
    return tuple(sorted(findings, key=lambda finding: -finding.at_stake_pct))


def _finding(code: str, faults: list[Fault], ranks: Sequence[RankTotals]) -> Finding:
    """Merge one kind of fault on several ranks into a finding, with the worst rank's figures."""
    worst = max(faults, key=lambda fault: fault.share)
    affected = tuple(dict.fromkeys(fault.rank for fault in faults))
    evidence = worst.evidence
    if code == "exposed-communication":
        affected = tuple(rank.rank for rank in ranks)
    elif len(ranks) > 1 and code != "straggler":
        spread = f"{len(affected)} of the {len(ranks)} ranks show it"
        evidence = [*evidence, f"These figures are from rank {worst.rank}; {spread}."]
    return Finding(
        code=code,
        message=worst.message,
        evidence=tuple(evidence),
        advice=tuple(worst.advice),
        at_stake_us=round(worst.at_stake_ns / 1000, 3),
        at_stake_pct=round(100 * worst.share, 2),
        ranks=affected,
    )
