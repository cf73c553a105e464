"""Measures when each device of a trace was busy, and with what."""

from collections import defaultdict

import numpy as np

from hive.profiler.analysis.host import Host, to_activities
from hive.profiler.analysis.intervals import Intervals
from hive.profiler.analysis.results import DeviceTotals
from hive.profiler.trace import Integers, Kind, Mask, Trace


class Device:
    """The intervals in which one device computed, communicated, copied or was idle."""

    def __init__(self, trace: Trace, name: str, rows: Integers) -> None:
        self.name, self._trace, self._events = name, trace, len(rows)
        kind, start, end = trace.kind[rows], trace.start_ns[rows], trace.end_ns[rows]
        self.span = Intervals.between(int(start.min()), int(end.max()))
        self.busy = Intervals.covering(start, end)
        compute, comm, copy = (
            Intervals.covering(start[kind == wanted], end[kind == wanted])
            for wanted in (Kind.COMPUTE, Kind.COMMUNICATION, Kind.COPY)
        )
        self.compute_ns, self.comm_ns, self._copy_ns = compute.total, comm.total, copy.total
        self.exposed = comm - compute
        """The communication that did not overlap with compute."""
        infeeds = _infeeds(trace, rows) if "TPU" in name else slice(0)
        self.infeed = Intervals.covering(start[infeeds], end[infeeds])
        """The time in infeed ops, which is where a TPU waits for its batch."""
        kernels = (end - start)[kind == Kind.COMPUTE]
        self.median_kernel_ns = float(np.median(kernels)) if len(kernels) else 0.0
        idle = self.span - self.busy
        queued = _ends_with_queued_work(idle, start, trace.launched_ns[rows])
        self.starved = idle[~queued]
        """The idle time in which no work was queued, as far as the trace shows."""
        self._queued_ns = idle.total - self.starved.total

    def totals(self, host: Host) -> DeviceTotals:
        """Return the device's totals, with its idle time split by what the host was doing."""
        hidden = self.comm_ns - self.exposed.total
        # A TPU records only the time that a core spends in a collective's ops, not the transfer.
        has_overlap = self.comm_ns and "TPU" not in self.name
        idle, price = self.span.total - self.busy.total, self._trace.gpu_hourly_price
        return DeviceTotals(
            name=self.name,
            rank=self._trace.rank,
            file=self._trace.file,
            events=self._events,
            span_us=self.span.total / 1000,
            idle_us=idle / 1000,
            compute_us=self.compute_ns / 1000,
            comm_us=self.comm_ns / 1000,
            exposed_comm_us=self.exposed.total / 1000,
            copy_us=self._copy_ns / 1000,
            overlap_pct=100 * hidden / self.comm_ns if has_overlap else None,
            idle_activities=to_activities(
                host.time_by_activity(self.starved) | {"queued": self._queued_ns}
            ),
            idle_cost_per_hour=None if price is None else price * idle / (self.span.total or 1),
        )


def split_by_device(trace: Trace) -> list[Device]:
    """Return a `Device` for each device that did work in the trace, in natural order."""
    streams: dict[str, list[Integers]] = defaultdict(list)
    for track, rows in trace.by_track():
        if track.device and len(work := np.flatnonzero(trace.kind[rows] != Kind.STEP)):
            streams[track.device].append(work + rows.start)
    names = sorted(streams, key=lambda name: (len(name), name))
    return [Device(trace, name, np.concatenate(streams.pop(name))) for name in names]


def _infeeds(trace: Trace, rows: Integers) -> Mask:
    is_infeed: Mask = np.array([name.startswith("infeed") for name in trace.names])[
        trace.name[rows]
    ]
    return is_infeed


def _ends_with_queued_work(idle: Intervals, start: Integers, launched: Integers) -> Mask:
    """Return, for each idle gap, whether the next event was launched before the gap began."""
    queued = np.zeros(len(idle), bool)
    if len(idle):
        known = np.flatnonzero(launched < start)
        start, launched = start[known], launched[known]
        gap = np.minimum(np.searchsorted(idle.end, start), len(idle) - 1)
        queued[gap[(idle.end[gap] == start) & (launched <= idle.start[gap])]] = True
    return queued
