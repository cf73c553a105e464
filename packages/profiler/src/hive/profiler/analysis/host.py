"""Works out what the host of a trace was doing at each instant."""

from collections import defaultdict

import numpy as np

from hive.profiler.analysis.intervals import Intervals
from hive.profiler.analysis.results import Activity
from hive.profiler.trace import Kind, Trace

_Thread = dict[Kind, Intervals]


class Host:
    """The host's time, split into activities such as input, compile and sync.

    Events nest and threads run in parallel, but each instant is given at most one activity.
    """

    def __init__(self, trace: Trace, *, has_devices: bool) -> None:
        tracks = [(track, rows) for track, rows in trace.by_track() if not track.device]
        threads = [(track.main, _by_kind(trace, rows)) for track, rows in tracks]
        _, main = max(threads, key=lambda thread: _main_thread_score(*thread), default=(False, {}))
        others = [thread for _, thread in threads if thread is not main]
        candidates = (
            _candidates_with_devices(main, others)
            if has_devices
            else _candidates_without_devices(main, others)
        )
        self.background_threads = {
            rows.start
            for (_, rows), (_, thread) in zip(tracks, threads, strict=True)
            if thread is not main and _runs_only_python(thread, trace.names[trace.name[rows.start]])
        }
        """The first row of each thread that cannot keep a device waiting."""
        self.activities: dict[str, Intervals] = defaultdict(lambda: Intervals.between(0, 0))
        assigned = Intervals.between(0, 0)
        for name, spans in candidates:
            self.activities[name] |= spans - assigned
            assigned |= spans
        self.syncs = dict(candidates)["sync"]
        """Every wait for a device, including those inside another activity."""
        marked = assigned | _union_of_kind([main], Kind.STEP)
        self.span = Intervals(marked.start[:1], marked.end[-1:])

    def time_by_activity(self, period: Intervals) -> dict[str, int]:
        """Return the nanoseconds of `period` spent on each activity, which sum to its length."""
        times = {name: spans.overlap_ns(period) for name, spans in self.activities.items()}
        return times | {"untraced": period.total - sum(times.values())}


def to_activities(times_ns: dict[str, int]) -> tuple[Activity, ...]:
    """Convert nanoseconds by activity name to `Activity` records, longest first."""
    ranked = sorted(times_ns.items(), key=lambda item: -item[1])
    return tuple(Activity(name=name, time_us=time / 1000) for name, time in ranked if time)


def _by_kind(trace: Trace, rows: slice) -> _Thread:
    kind, start, end = trace.kind[rows], trace.start_ns[rows], trace.end_ns[rows]
    present = map(Kind, np.flatnonzero(np.bincount(kind)).tolist())
    return {
        wanted: Intervals.covering(start[kind == wanted], end[kind == wanted]) for wanted in present
    }


def _main_thread_score(known_as_main: bool, thread: _Thread) -> tuple[bool, bool, bool, bool, int]:
    """Return a sort key that is highest for the thread that drives the job."""
    waits = Kind.INPUT in thread or Kind.COMPILE in thread
    busy = max(spans.total for spans in thread.values())
    return Kind.STEP in thread, known_as_main, waits, Kind.OP in thread, busy


def _union_of_kind(threads: list[_Thread], kind: Kind) -> Intervals:
    return Intervals.union(thread[kind] for thread in threads if kind in thread)


def _launches_ops(thread: _Thread) -> bool:
    """Return whether a thread launches ops, as those of autograd, XLA and TensorFlow do."""
    return Kind.OP in thread and Kind.INPUT not in thread


def _runs_only_python(thread: _Thread, first_name: str) -> bool:
    """Return whether a thread runs no ops, like a logger that sleeps through the recording."""
    return thread.keys() == {Kind.HOST} and ".py" in first_name


def _candidates_with_devices(main: _Thread, others: list[_Thread]) -> list[tuple[str, Intervals]]:
    """Return each activity with its intervals. Where they overlap, the earlier entry wins."""
    launching = [main, *filter(_launches_ops, others)]
    return [
        ("input", _union_of_kind([main], Kind.INPUT)),
        ("compile", _union_of_kind([main, *others], Kind.COMPILE)),
        ("sync", _union_of_kind(launching, Kind.SYNC)),
        ("communication", _union_of_kind([main], Kind.COLLECTIVE)),
        (
            "ops",
            _union_of_kind(launching, Kind.OP) - _union_of_kind(others, Kind.INPUT)
            | _union_of_kind([main], Kind.OP),
        ),
        ("input", _union_of_kind(others, Kind.INPUT)),
        ("communication", _union_of_kind(others, Kind.COLLECTIVE)),
        ("other", _union_of_kind(launching, Kind.HOST)),
    ]


def _candidates_without_devices(
    main: _Thread, others: list[_Thread]
) -> list[tuple[str, Intervals]]:
    """Return the same list for a job that has no device.

    XLA then computes on other threads. Those come first, because the main thread's waiting costs
    nothing while they work.
    """
    return [
        ("ops", _union_of_kind(list(filter(_launches_ops, others)), Kind.OP)),
        ("input", _union_of_kind([main], Kind.INPUT)),
        ("compile", _union_of_kind([main], Kind.COMPILE)),
        ("sync", _union_of_kind([main], Kind.SYNC)),
        ("communication", _union_of_kind([main], Kind.COLLECTIVE)),
        ("ops", _union_of_kind([main], Kind.OP)),
        ("communication", _union_of_kind(others, Kind.COLLECTIVE)),
        ("other", _union_of_kind([main], Kind.HOST)),
    ]
