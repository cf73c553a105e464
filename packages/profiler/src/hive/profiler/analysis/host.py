"""What the host of one trace was doing at each instant."""

from collections import defaultdict

import numpy as np

from hive.profiler.analysis.intervals import Spans
from hive.profiler.analysis.results import Activity
from hive.profiler.trace import Kind, Trace

_Thread = dict[Kind, Spans]


class Host:
    """Gives each instant at most one activity, though events nest and threads run side by side."""

    def __init__(self, trace: Trace, *, has_devices: bool) -> None:
        tracks = [(track, rows) for track, rows in trace.by_track() if not track.device]
        threads = [(track.main, _by_kind(trace, rows)) for track, rows in tracks]
        _, main = max(threads, key=lambda thread: _standing(*thread), default=(False, {}))
        others = [thread for _, thread in threads if thread is not main]
        claims = _claims_with_devices(main, others) if has_devices else _claims_alone(main, others)
        self.bystanders = {
            rows.start
            for (_, rows), (_, thread) in zip(tracks, threads, strict=True)
            if thread is not main and _is_python_alone(thread, trace.names[trace.name[rows.start]])
        }
        """The first row of each thread that cannot keep a device waiting."""
        self.activities: dict[str, Spans] = defaultdict(lambda: Spans.between(0, 0))
        taken = Spans.between(0, 0)
        for name, spans in claims:
            self.activities[name] |= spans - taken
            taken |= spans
        self.syncs = dict(claims)["sync"]
        """Every wait for a device, even one within another activity."""
        marked = taken | _any([main], Kind.STEP)
        self.span = Spans(marked.start[:1], marked.end[-1:])

    def during(self, time: Spans) -> dict[str, int]:
        """Nanoseconds for each activity, which add up to the length of `time`."""
        shares = {name: spans.shared_with(time) for name, spans in self.activities.items()}
        return shares | {"untraced": time.total - sum(shares.values())}


def listed(times_ns: dict[str, int]) -> tuple[Activity, ...]:
    ranked = sorted(times_ns.items(), key=lambda item: -item[1])
    return tuple(Activity(name=name, time_us=time / 1000) for name, time in ranked if time)


def _by_kind(trace: Trace, rows: slice) -> _Thread:
    kind, start, end = trace.kind[rows], trace.start_ns[rows], trace.end_ns[rows]
    present = map(Kind, np.flatnonzero(np.bincount(kind)).tolist())
    return {one: Spans.covering(start[kind == one], end[kind == one]) for one in present}


def _standing(known_as_main: bool, thread: _Thread) -> tuple[bool, bool, bool, bool, int]:
    """The thread that stands highest is taken to drive the job."""
    waits = Kind.INPUT in thread or Kind.COMPILE in thread
    busy = max(spans.total for spans in thread.values())
    return Kind.STEP in thread, known_as_main, waits, Kind.OP in thread, busy


def _any(threads: list[_Thread], kind: Kind) -> Spans:
    return Spans.union(thread[kind] for thread in threads if kind in thread)


def _launches(thread: _Thread) -> bool:
    """Autograd, XLA and TensorFlow launch from threads of their own."""
    return Kind.OP in thread and Kind.INPUT not in thread


def _is_python_alone(thread: _Thread, first_name: str) -> bool:
    """Such as a logger's, which sleeps through the recording."""
    return thread.keys() == {Kind.HOST} and ".py" in first_name


def _claims_with_devices(main: _Thread, others: list[_Thread]) -> list[tuple[str, Spans]]:
    """In order of precedence."""
    launching = [main, *filter(_launches, others)]
    return [
        ("input", _any([main], Kind.INPUT)),
        ("compile", _any([main, *others], Kind.COMPILE)),
        ("sync", _any(launching, Kind.SYNC)),
        ("communication", _any([main], Kind.COLLECTIVE)),
        ("ops", _any(launching, Kind.OP) - _any(others, Kind.INPUT) | _any([main], Kind.OP)),
        ("input", _any(others, Kind.INPUT)),
        ("communication", _any(others, Kind.COLLECTIVE)),
        ("other", _any(launching, Kind.HOST)),
    ]


def _claims_alone(main: _Thread, others: list[_Thread]) -> list[tuple[str, Spans]]:
    """XLA computes on other threads, and the main one's waiting costs nothing while they do."""
    return [
        ("ops", _any(list(filter(_launches, others)), Kind.OP)),
        ("input", _any([main], Kind.INPUT)),
        ("compile", _any([main], Kind.COMPILE)),
        ("sync", _any([main], Kind.SYNC)),
        ("communication", _any([main], Kind.COLLECTIVE)),
        ("ops", _any([main], Kind.OP)),
        ("communication", _any(others, Kind.COLLECTIVE)),
        ("other", _any([main], Kind.HOST)),
    ]
