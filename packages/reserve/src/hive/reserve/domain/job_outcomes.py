"""The rules that decide a job's outcome from the states of its ranks."""

from collections.abc import Sequence
from dataclasses import dataclass

from hive.core import RankState
from hive.reserve.domain.jobs import Attempt, JobState

TIMED_OUT = 124
NEVER_STARTED = 125
KILLED = "It was killed."
STOPPED = "Its run was stopped."


@dataclass(frozen=True)
class JobOutcome:
    """The state, exit code and reason that a job gets when an attempt ends."""

    state: JobState
    """The job's new state. `queued` means that it gets another attempt."""
    exit_code: int | None = None
    reason: str | None = None


PREEMPTED = JobOutcome("queued", reason="It was preempted.")
NOT_EXTENDED = JobOutcome(
    "failed", TIMED_OUT, "Its time limit passed before the extension reached its node."
)


def must_stop(attempt: Attempt, ranks: Sequence[RankState]) -> bool:
    """Return whether the attempt's remaining ranks must be stopped."""
    return (
        attempt.stop is not None
        or any(_is_lost(attempt, rank) or rank.exit_code for rank in ranks)
        or all(rank.phase == "ended" for rank in _workers(attempt, ranks))
    )


def never_ran(attempt: Attempt, why: str | None) -> JobOutcome:
    """Return the outcome of an attempt in which no rank started."""
    if attempt.stop == "killed":
        return JobOutcome("cancelled", reason=KILLED)
    if attempt.stop == "unstartable":
        return JobOutcome("failed", NEVER_STARTED, why)
    return JobOutcome("queued", reason=why)


def verdict(attempt: Attempt, ranks: Sequence[RankState], why: str | None) -> JobOutcome:
    """Return the outcome of an attempt whose ranks have all ended or will never start.

    `why` is the last error in starting them.
    """
    if attempt.phase == "starting" and all(rank.phase == "unstarted" for rank in ranks):
        return never_ran(attempt, why)
    if all(rank.exit_code == 0 and not rank.stopped for rank in _workers(attempt, ranks)):
        return JobOutcome("succeeded", 0)
    code = next((rank.exit_code for rank in ranks if rank.exit_code is not None), None)
    if attempt.stop == "killed":
        return JobOutcome("cancelled", code, KILLED)
    if lost := next((rank for rank in ranks if _is_lost(attempt, rank)), None):
        gone = f"Its processes and its folder on {lost.target.node.name} are gone."
        return JobOutcome("lost", reason=lost.error or gone)
    if attempt.stop == "released" and any(rank.stopped for rank in ranks):
        return JobOutcome("cancelled", code, "Its GPUs were given back.")
    return _failure(attempt, ranks, why) or JobOutcome("cancelled", code, STOPPED)


def _failure(attempt: Attempt, ranks: Sequence[RankState], why: str | None) -> JobOutcome | None:
    """Return the outcome of a failed or preempted attempt, or None if it is neither.

    A rank often crashes because its peer was stopped, so the cause of a stop is checked first.
    """
    if attempt.stop == "preempted":
        return PREEMPTED
    if attempt.stop == "overdue" or any(rank.timed_out for rank in ranks):
        if min(attempt.deadline, attempt.armed_for or attempt.deadline) < attempt.limit:
            return PREEMPTED
        return JobOutcome("failed", TIMED_OUT, "It passed its time limit.")
    if failed := next((rank for rank in ranks if rank.exit_code and not rank.stopped), None):
        where = f"It failed on {failed.target.node.name}." if len(ranks) > 1 else None
        return JobOutcome("failed", failed.exit_code, failed.error or where)
    if attempt.stop in ("unstartable", "late"):
        return JobOutcome("failed", NEVER_STARTED, why or "Only some of its ranks started.")
    return None


def _workers(attempt: Attempt, ranks: Sequence[RankState]) -> list[RankState]:
    """Return the ranks that have GPUs. A parameter server has none, and never ends by itself."""
    return [rank for rank, place in zip(ranks, attempt.places, strict=True) if place.devices]


def _is_lost(attempt: Attempt, rank: RankState) -> bool:
    return rank.phase == "lost" or (rank.phase == "unstarted" and attempt.phase == "running")
