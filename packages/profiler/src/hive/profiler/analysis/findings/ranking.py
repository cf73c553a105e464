"""Runs every check, and keeps the faults that cost enough to be worth a mention."""

from collections.abc import Iterable, Sequence

from hive.profiler.analysis.findings.cases import Case
from hive.profiler.analysis.findings.exchange import exposed_communication, straggler
from hive.profiler.analysis.findings.loading import input_bound
from hive.profiler.analysis.findings.recompiling import recompilation
from hive.profiler.analysis.findings.starvation import host_sync, launch_bound
from hive.profiler.analysis.results import Finding, RankTotals
from hive.profiler.analysis.timeline import Timeline

LEAST_SHARE = {
    "input-bound": 0.10,
    "launch-bound": 0.20,
    "host-sync": 0.10,
    "recompilation": 0.05,
    "exposed-communication": 0.15,
    "straggler": 0.10,
}


def findings_of(timelines: Sequence[Timeline], ranks: Sequence[RankTotals]) -> tuple[Finding, ...]:
    timelines = [timeline for timeline in timelines if len(timeline.window)]
    cases: dict[str, Iterable[Case | None]] = {
        "input-bound": map(input_bound, timelines),
        "launch-bound": map(launch_bound, timelines),
        "host-sync": map(host_sync, timelines),
        "recompilation": map(recompilation, timelines),
        "exposed-communication": [exposed_communication(timelines)],
        "straggler": [straggler(timelines, ranks)],
    }
    findings = [
        _finding(code, serious, ranks)
        for code, found in cases.items()
        if (serious := [case for case in found if case and case.share >= LEAST_SHARE[code]])
    ]
    return tuple(sorted(findings, key=lambda finding: -finding.at_stake_pct))


def _finding(code: str, cases: list[Case], ranks: Sequence[RankTotals]) -> Finding:
    worst = max(cases, key=lambda case: case.share)
    affected = tuple(dict.fromkeys(case.rank for case in cases))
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
