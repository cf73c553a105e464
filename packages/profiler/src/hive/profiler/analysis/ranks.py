"""Step times, and how much of them each rank needs for itself.

Ranks that exchange gradients finish a step together, so the slow one is not the one with the
longest step. It is the one that the others wait for.
"""

from collections.abc import Sequence
from typing import SupportsFloat

import numpy as np
from numpy.typing import NDArray

from hive.profiler.analysis.results import RankTotals, StepTimes
from hive.profiler.analysis.timeline import Timeline


def rank_totals(timelines: Sequence[Timeline]) -> tuple[RankTotals, ...]:
    by_rank: dict[int | None, list[Timeline]] = {}
    for timeline in timelines:
        if len(timeline.window):
            by_rank.setdefault(timeline.trace.rank, []).append(timeline)
    if all(any(len(one.step_start) for one in group) for group in by_rank.values()):
        return tuple(_by_step(rank, group) for rank, group in by_rank.items())
    # Recordings differ in length, so each rank's shares are applied to the shortest.
    shortest = min(sum(one.window.total for one in group) for group in by_rank.values())
    return tuple(_by_share(rank, group, shortest / 1000) for rank, group in by_rank.items())


def slowest(ranks: Sequence[RankTotals]) -> RankTotals | None:
    differ = len({rank.own_us for rank in ranks}) > 1
    return max(ranks, key=lambda rank: rank.own_us) if differ else None


def _by_step(rank: int | None, group: list[Timeline]) -> RankTotals:
    durations = _durations_us(group)
    waiting = np.concatenate([one.waiting(*one.step_periods) for one in group]) / 1000
    return RankTotals(
        rank=rank,
        steps=_spread(durations),
        own_us=_rounded(np.median(durations - waiting)),
        waiting_us=_rounded(np.median(waiting)),
    )


def _by_share(rank: int | None, group: list[Timeline], time_us: float) -> RankTotals:
    waiting = sum(one.waiting(one.window.start, one.window.end).sum() for one in group)
    share = waiting / sum(float(one.window.total) for one in group)
    return RankTotals(
        rank=rank,
        steps=_spread(_durations_us(group)),
        own_us=_rounded(time_us * (1 - share)),
        waiting_us=_rounded(time_us * share),
    )


def _durations_us(group: list[Timeline]) -> NDArray[np.float64]:
    return np.concatenate([one.step_periods.end - one.step_periods.start for one in group]) / 1000


def _spread(durations: NDArray[np.float64]) -> StepTimes | None:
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
