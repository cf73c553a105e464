"""Works out which traces belong to one process, and which processes to one run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from hive.profiler.trace import Trace

_RESTART_NS = 2 * 10**9
"""A program takes longer than this to start again, and the clocks of hosts differ by less."""


class _Recording(NamedTuple):
    trace: Trace
    start_ns: int
    end_ns: int

    @classmethod
    def of(cls, trace: Trace) -> "_Recording":
        return cls(trace, trace.origin_ns, trace.origin_ns + int(trace.end_ns.max(initial=0)))

    def may_be_same_process(self, other: "_Recording") -> bool:
        """Return whether both have the same process id and were recorded one after the other.

        Processes on two hosts may have the same id, but a process records one trace at a time.
        """
        if self.trace.process is None or self.trace.process != other.trace.process:
            return False
        # A little overlap is allowed, since a device's work may outlast its recording.
        shared = min(self.end_ns, other.end_ns) - max(self.start_ns, other.start_ns)
        return 2 * shared <= min(self.end_ns - self.start_ns, other.end_ns - other.start_ns)


def traces_of_earlier_runs(traces: Sequence[Trace]) -> list[Trace]:
    """Return the traces of runs that had ended when another process took one of their ranks."""
    known = [trace for trace in traces if trace.process and len(trace.start_ns)]
    by_process = defaultdict(list)
    for trace in known:
        by_process[trace.rank, trace.process].append(_Recording.of(trace))
    last_starts: dict[int | None, int] = {}
    for (rank, _), recordings in by_process.items():
        start = min(recording.start_ns for recording in recordings)
        last_starts[rank] = max(start, last_starts.get(rank, start))
    ends = [
        (rank, max(recording.end_ns for recording in recordings))
        for (rank, _), recordings in by_process.items()
    ]
    replaced = [end for rank, end in ends if end + _RESTART_NS < last_starts[rank]]
    # An earlier run may have had more ranks than the last, which no process has taken.
    cutoff = max(replaced, default=None)
    return [trace for trace in known if cutoff is not None and trace.origin_ns <= cutoff]


def assign_ranks(traces: Sequence[Trace], warnings: list[str]) -> Iterator[Trace]:
    """Yield the traces, giving those without a rank one number for each process, in order."""
    yield from (trace for trace in traces if trace.rank is not None)
    ranks: list[list[_Recording]] = []
    for new in (_Recording.of(trace) for trace in traces if trace.rank is None):
        fitting = (
            rank
            for rank, recordings in enumerate(ranks)
            if all(map(new.may_be_same_process, recordings))
        )
        if (rank := next(fitting, len(ranks))) == len(ranks):
            ranks.append([])
        ranks[rank].append(new)
        yield replace(new.trace, rank=rank)
    if (
        len(
            firsts := [
                recordings[0].trace.file
                for recordings in ranks
                if recordings[0].trace.process is not None
            ]
        )
        > 1
    ):
        warnings.append(
            f"{firsts[0]} and {firsts[1]} record no rank, so each process counts as a rank, in "
            "order of name. If they are two runs, use `hive profile diff`."
        )
