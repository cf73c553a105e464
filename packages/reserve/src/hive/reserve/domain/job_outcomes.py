"""What the states of its ranks mean for a job."""

from collections.abc import Sequence
from dataclasses import dataclass

from hive.core import RankState
from hive.reserve.domain.jobs import Attempt, JobState

TIMED_OUT = 124
NEVER_STARTED = 125
KILLED = "It was killed."
STOPPED = "Its run was stopped."


@dataclass(frozen=True)
class Verdict:
    state: JobState
    """`queued` is for another attempt."""
    exit_code: int | None = None
    reason: str | None = None


PREEMPTED = Verdict("queued", reason="It was preempted.")
NOT_EXTENDED = Verdict(
    "failed", TIMED_OUT, "Its time ran out before its node heard of the extension."
)


def must_stop(attempt: Attempt, ranks: Sequence[RankState]) -> bool:
    """Whether nothing that is left of it should go on."""
    return (
        attempt.stop is not None
        or any(_is_lost(attempt, rank) or rank.exit_code for rank in ranks)
        or all(rank.phase == "ended" for rank in _workers(attempt, ranks))
    )


def never_ran(attempt: Attempt, why: str | None) -> Verdict:
    if attempt.stop == "killed":
        return Verdict("cancelled", reason=KILLED)
    if attempt.stop == "unstartable":
        return Verdict("failed", NEVER_STARTED, why)
    return Verdict("queued", reason=why)


def verdict(attempt: Attempt, ranks: Sequence[RankState], why: str | None) -> Verdict:
    """None of the ranks runs, or ever will. `why` is the last trouble with starting them."""
    if attempt.phase == "starting" and all(rank.phase == "unstarted" for rank in ranks):
        return never_ran(attempt, why)
    if all(rank.exit_code == 0 and not rank.stopped for rank in _workers(attempt, ranks)):
        return Verdict("succeeded", 0)
    code = next((rank.exit_code for rank in ranks if rank.exit_code is not None), None)
    if attempt.stop == "killed":
        return Verdict("cancelled", code, KILLED)
    if lost := next((rank for rank in ranks if _is_lost(attempt, rank)), None):
        gone = f"Its processes and its folder on {lost.target.node.name} are gone."
        return Verdict("lost", reason=lost.error or gone)
    if attempt.stop == "released" and any(rank.stopped for rank in ranks):
        return Verdict("cancelled", code, "Its GPUs were given back.")
    return _failure(attempt, ranks, why) or Verdict("cancelled", code, STOPPED)


def _failure(attempt: Attempt, ranks: Sequence[RankState], why: str | None) -> Verdict | None:
    """A rank often crashes because its peer was ended, so what ended that one counts first."""
    if attempt.stop == "preempted":
        return PREEMPTED
    if attempt.stop == "overdue" or any(rank.timed_out for rank in ranks):
        if min(attempt.deadline, attempt.armed_for or attempt.deadline) < attempt.limit:
            return PREEMPTED
        return Verdict("failed", TIMED_OUT, "It passed its time limit.")
    if failed := next((rank for rank in ranks if rank.exit_code and not rank.stopped), None):
        where = f"It failed on {failed.target.node.name}." if len(ranks) > 1 else None
        return Verdict("failed", failed.exit_code, failed.error or where)
    if attempt.stop in ("unstartable", "late"):
        return Verdict("failed", NEVER_STARTED, why or "Only some of its ranks started.")
    return None


def _workers(attempt: Attempt, ranks: Sequence[RankState]) -> list[RankState]:
    """A parameter server never ends by itself."""
    return [rank for rank, place in zip(ranks, attempt.places, strict=True) if place.devices]


def _is_lost(attempt: Attempt, rank: RankState) -> bool:
    return rank.phase == "lost" or (rank.phase == "unstarted" and attempt.phase == "running")
