"""Planning the jobs that were submitted into one booking, whose GPUs may end at different times.

The jobs are first planned on the GPUs that last longest. Those that cannot start there are planned
again with the GPUs that end next, and so on.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from hive.reserve.domain.scheduler.entries import Decision, Entry
from hive.reserve.domain.scheduler.planner import plan
from hive.reserve.domain.scheduler.reservation_table import Situation
from hive.reserve.domain.spans import NEVER

_NO_TURN = Decision("wait", None)


def plan_in_booking(
    situation: Situation,
    entries: Sequence[Entry],
    ends: Mapping[str, int],
    *,
    running: Mapping[int, Sequence[int]],
) -> tuple[dict[int, Decision], set[int]]:
    """Return a decision for each job, and the jobs whose turn would come after their GPUs' end.

    `ends` has the end of each of the booking's GPUs. An entry without a length takes all the time
    that its GPUs have left.
    """
    decisions = dict.fromkeys((entry.id for entry in entries), _NO_TURN)
    holds, deadlines = dict(situation.holds), dict(running)
    late: set[int] = set()
    longer_lasting: set[str] = set()
    for end in sorted(set(ends.values()), reverse=True):
        gone = frozenset(gpu_id for gpu_id, own_end in ends.items() if own_end < end)
        waiting = {
            entry.id: _shortened(entry, end, gone)
            for entry in entries
            if decisions[entry.id].action != "start"
            and not _should_wait_for(longer_lasting, entry, end)
        }
        current = replace(situation, holds=holds)
        planned = plan(current, [*waiting.values()], patience=NEVER, running=deadlines)
        for job_id, decision in planned.decisions.items():
            if not (slot := decision.slot):
                continue
            if slot.start >= end:
                late.add(job_id)
            elif not (known := decisions[job_id].slot) or slot.start < known.start:
                decisions[job_id] = decision
            if decision.action == "start":
                holds |= {gpu.id: [*slot.span] for gpu in slot.gpus}
                sweep = waiting[job_id].sweep
                deadlines[sweep] = [*deadlines.get(sweep, ()), slot.end]
        longer_lasting = ends.keys() - gone
    return decisions, {job_id for job_id in late if not decisions[job_id].slot}


def has_enough(entry: Entry, gpu_ids: Collection[str]) -> bool:
    """Return whether the job could run on these GPUs, if all of them were free."""
    sizes = (len(node.offered.intersection(gpu_ids)) for node in entry.pool.nodes)
    return sum(size >= (entry.shape.count or 0) for size in sizes) >= entry.shape.nodes


def _should_wait_for(longer_lasting: Collection[str], entry: Entry, end: int) -> bool:
    """Return whether `end` would cut the job's time limit short, and other GPUs can run it."""
    return entry.not_before + entry.length > end and has_enough(entry, longer_lasting)


def _shortened(entry: Entry, end: int, gone: frozenset[str]) -> Entry:
    """Return the entry with no more time than is left until `end`, and kept off the GPUs `gone`."""
    rest = max(end - entry.not_before, 1)
    return replace(entry, length=min(entry.length or rest, rest), avoid=entry.avoid | gone)
