"""Measures each rank's step times, and splits them into its own work and waiting.

Ranks that exchange gradients finish a step together, so the slowest rank does not have longer
steps. It is the one that the others wait for.
"""

from collections.abc import Sequence
from typing import SupportsFloat

import numpy as np
from numpy.typing import NDArray

from hive.profiler.analysis.results import RankTotals, StepTimes
from hive.profiler.analysis.timeline import Timeline


def rank_totals(timelines: Sequence[Timeline]) -> tuple[RankTotals, ...]:
    """Return the totals of each rank, for a median step if every rank has steps."""
    by_rank: dict[int | None, list[Timeline]] = {}
    for timeline in timelines:
        if len(timeline.window):
            by_rank.setdefault(timeline.trace.rank, []).append(timeline)
    if all(any(len(timeline.step_start) for timeline in group) for group in by_rank.values()):
        return tuple(_by_step(rank, group) for rank, group in by_rank.items())
    # Recordings differ in length, so each rank's shares are applied to the shortest.
    shortest = min(sum(timeline.window.total for timeline in group) for group in by_rank.values())
    return tuple(_by_share(rank, group, shortest / 1000) for rank, group in by_rank.items())


def slowest(ranks: Sequence[RankTotals]) -> RankTotals | None:
    """Return the rank with the most work of its own, or None if all ranks are equal."""
    differ = len({rank.own_us for rank in ranks}) > 1
    return max(ranks, key=lambda rank: rank.own_us) if differ else None


def _by_step(rank: int | None, group: list[Timeline]) -> RankTotals:
    durations = _durations_us(group)
    waiting = (
        np.concatenate([timeline.waiting_ns(*timeline.step_periods) for timeline in group]) / 1000
    )
    return RankTotals(
        rank=rank,
        steps=_step_times(durations),
        own_us=_rounded(np.median(durations - waiting)),
        waiting_us=_rounded(np.median(waiting)),
    )


def _by_share(rank: int | None, group: list[Timeline], time_us: float) -> RankTotals:
    waiting = sum(
        timeline.waiting_ns(timeline.window.start, timeline.window.end).sum() for timeline in group
    )
    share = waiting / sum(float(timeline.window.total) for timeline in group)
    return RankTotals(
        rank=rank,
        steps=_step_times(_durations_us(group)),
        own_us=_rounded(time_us * (1 - share)),
        waiting_us=_rounded(time_us * share),
    )


def _durations_us(group: list[Timeline]) -> NDArray[np.float64]:
    return (
        np.concatenate(
            [timeline.step_periods.end - timeline.step_periods.start for timeline in group]
        )
        / 1000
    )


def _step_times(durations: NDArray[np.float64]) -> StepTimes | None:
    if not len(durations):
        return None
    least, median, p95, most = map(_rounded, np.percentile(durations, [0, 50, 95, 100]))
    return StepTimes(
        count=len(durations),
        min_us=least,
        median_us=median,
        mean_us=_rounded(durations.mean()),
        p95_us=p95,
        max_us=most,
        stdev_us=_rounded(durations.std()),
    )


def _rounded(microseconds: SupportsFloat) -> float:
    return round(float(microseconds), 3)
