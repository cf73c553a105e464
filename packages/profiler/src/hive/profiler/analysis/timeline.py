"""Brings together the devices, host activities and steps of one trace."""

import numpy as np
from numpy.typing import NDArray

from hive.profiler.analysis.devices import split_by_device
from hive.profiler.analysis.host import Host, to_activities
from hive.profiler.analysis.intervals import Intervals
from hive.profiler.analysis.labels import format_time_us
from hive.profiler.analysis.results import HostTotals, PeakMemory, Step
from hive.profiler.analysis.steps import StepPeriods, equal_periods, periods_from_launches
from hive.profiler.trace import UNKNOWN_TIME, Integers, Kind, Trace


class Timeline:
    """One trace, as the intervals in which its host and devices did each thing.

    The totals and every check for findings are computed from this.
    """

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.devices = split_by_device(trace)
        self.host = Host(trace, has_devices=bool(self.devices))
        steps = np.flatnonzero(trace.kind == Kind.STEP)
        self._steps = steps[np.argsort(trace.start_ns[steps], kind="stable")]
        self.step_start, self.step_end = trace.start_ns[self._steps], trace.end_ns[self._steps]
        self.window = self._window()
        """The time that is examined. A finding's percentage is a share of it."""
        self.step_periods, self._step_warning = self._step_periods()
        """When the work of each step ran. `step_start` and `step_end` are the steps' marks."""

    def _window(self) -> Intervals:
        parts = [device.span for device in self.devices]
        parts.append(Intervals.covering(self.step_start, self.step_end))
        whole = Intervals.union(parts)
        return Intervals(whole.start[:1], whole.end[-1:]) if len(whole) else self.host.span

    def all_idle(self) -> Intervals:
        """Return the time in which every device was idle, which is empty without devices."""
        if not self.devices:
            return Intervals.between(0, 0)
        return self.window - Intervals.union(device.busy for device in self.devices)

    def exposed_communication(self) -> list[Intervals]:
        """Return the communication that compute did not hide, for each device or else the host."""
        on_host = self.host.activities["communication"] & self.window
        return [
            device.exposed | (on_host - device.busy if len(on_host) else on_host)
            for device in self.devices
        ] or [on_host]

    def waiting_ns(self, start: Integers, end: Integers) -> NDArray[np.float64]:
        """Return the exposed communication in each interval, as a mean over the devices."""
        parts = [spans.overlap_with_each(start, end) for spans in self.exposed_communication()]
        return np.asarray(np.mean(parts, axis=0))

    def steps(self) -> list[Step]:
        """Return the steps in order, each with the time that its work took."""
        trace, durations = self.trace, (self.step_periods.end - self.step_periods.start).tolist()
        return [
            Step(rank=trace.rank, name=trace.names[name], duration_us=duration / 1000)
            for name, duration in zip(trace.name[self._steps].tolist(), durations, strict=True)
        ]

    def warnings(self) -> list[str]:
        """Return the trace's warnings, each prefixed with its file."""
        texts = filter(None, [*self.trace.warnings, self._step_warning])
        return [f"{self.trace.file}: {text}" for text in texts]

    def _step_periods(self) -> tuple[StepPeriods, str | None]:
        """Return the steps' periods, and a warning if they are not simply the marks.

        Marks that a device recorded itself need no correction.
        """
        marks = StepPeriods(self.step_start, self.step_end)
        if len(self._steps) < 2 or self.trace.tracks[self.trace.track[self._steps[0]]].device:
            return marks, None
        if periods := periods_from_launches(self.trace, marks):
            return periods, (
                "The host ran ahead of its devices, so each step is timed until the end of the "
                "work that it launched."
            )
        last_end = int(self.step_end.max())
        work = [device.busy for device in self.devices] or [self.host.activities["ops"]]
        late_ns = max(spans.overlap_ns(Intervals.between(last_end, UNKNOWN_TIME)) for spans in work)
        if late_ns <= Intervals.covering(*marks).total:
            return marks, None
        late = f"{format_time_us(late_ns / 1000)} of work ran after the last step"
        if self._dispatches_after(last_end):
            return marks, (
                f"{late}, which is more than all steps took. If some of it belongs to the steps, "
                "their times are too short. Wait for each step's result inside that step."
            )
        end_of_work = max(int(spans.end[-1]) for spans in work if len(spans))
        return equal_periods(marks, end_of_work), (
            f"{late}, so the host ran ahead, and every step is given their mean time. To time "
            "each step, wait for its result inside that step."
        )

    def _dispatches_after(self, time_ns: int) -> bool:
        """Return whether a thread that marks the steps starts any op from then on."""
        trace = self.trace
        is_late_work = (trace.start_ns >= time_ns) & (trace.kind == Kind.OP)
        return bool(np.isin(trace.track[is_late_work], trace.track[self._steps]).any())

    def host_totals(self) -> HostTotals:
        """Return the examined time, split by what the host was doing."""
        return HostTotals(
            rank=self.trace.rank,
            file=self.trace.file,
            span_us=self.window.total / 1000,
            activities=to_activities(self.host.time_by_activity(self.window)),
        )

    def peak_memory(self) -> list[PeakMemory]:
        """Return the highest memory use of each device."""
        return [
            PeakMemory(
                rank=self.trace.rank,
                device=use.device,
                allocated_bytes=int(use.allocated_bytes.max(initial=0)),
                reserved_bytes=use.reserved_bytes,
                growth_only=use.growth_only,
            )
            for use in self.trace.memory
        ]
