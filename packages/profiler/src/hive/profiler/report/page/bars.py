"""Stacked bar charts of where the time of devices, hosts and ranks went."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hive.profiler.analysis.labels import ACTIVITY_LABELS
from hive.profiler.analysis.results import Activity, DeviceTotals, Report
from hive.profiler.report.alignment import AlignedProfile
from hive.profiler.report.page.filters import percent

MAX_BARS = 256

_DEVICE_PARTS = {
    "compute": "compute",
    "communication": "communication that no compute hid",
    "copy": "copies and other work",
    "idle": "idle",
}
_RANK_PARTS = {"compute": "its own work", "communication": "waiting for other ranks"}


class Part(NamedTuple):
    """One segment of a bar, or one entry of a legend."""

    colour: str
    label: str
    time_us: float


class Bar(NamedTuple):
    """One row of a chart."""

    label: str
    times_us: Mapping[str, float]
    """The time of each segment, by colour name."""
    badge: str = ""

    @property
    def total_us(self) -> float:
        """The length of the whole bar."""
        return sum(self.times_us.values())


@dataclass(frozen=True)
class BarChart:
    """A chart of stacked bars that share one scale."""

    bars: Sequence[Bar]
    labels: Mapping[str, str]
    """The label of each colour, in the order of a bar's segments."""

    def __len__(self) -> int:
        return len(self.bars)

    @property
    def total_us(self) -> float:
        """The summed length of all bars."""
        return sum(bar.total_us for bar in self.bars)

    def shown(self) -> Sequence[Bar]:
        """Return the bars to draw. If there are too many, those with a badge are kept first."""
        return (
            sorted(self.bars, key=lambda bar: not bar.badge)[:MAX_BARS]
            if self.is_truncated
            else self.bars
        )

    @property
    def is_truncated(self) -> bool:
        """Whether the chart has more bars than are drawn."""
        return len(self.bars) > MAX_BARS

    def placed(self, bar: Bar) -> Iterator[tuple[Part, float, float]]:
        """Yield each segment with its left edge and width, as percentages of the longest bar."""
        longest, left = max(other.total_us for other in self.bars), 0.0
        for part in self._parts(bar.times_us):
            yield part, percent(left, longest), percent(part.time_us, longest)
            left += part.time_us

    def legend(self) -> list[Part]:
        """Return each colour that is used, with its time summed over all bars."""
        sums: dict[str, float] = defaultdict(float)
        for bar in self.bars:
            for colour, time in bar.times_us.items():
                sums[colour] += time
        return self._parts(sums)

    def _parts(self, times_us: Mapping[str, float]) -> list[Part]:
        parts = (
            Part(colour, label, times_us.get(colour, 0)) for colour, label in self.labels.items()
        )
        return [part for part in parts if part.time_us > 0]


def device_label(device: DeviceTotals, aligned: AlignedProfile) -> str:
    """Return a device's name, with its rank or file if there are several."""
    return aligned.recording_for(device.file).labelled(device.name)


def device_bars(report: Report, aligned: AlignedProfile) -> BarChart:
    """Chart each device's time as compute, exposed communication, copies and idle time."""
    bars = [Bar(device_label(device, aligned), _device_times(device)) for device in report.devices]
    return BarChart(bars, _DEVICE_PARTS)


def _device_times(device: DeviceTotals) -> dict[str, float]:
    """Split a device's span into parts that add up to it, which its raw totals do not."""
    times = {
        "compute": device.compute_us,
        "communication": device.exposed_comm_us,
        "idle": device.idle_us,
    }
    return times | {"copy": max(round(device.span_us - sum(times.values()), 3), 0)}


def idle_bars(report: Report, aligned: AlignedProfile) -> BarChart:
    """Chart what the host did while each device was idle."""
    idle = (device for device in report.devices if device.idle_us)
    return _activity_chart(
        (device_label(device, aligned), device.idle_activities) for device in idle
    )


def host_bars(report: Report, aligned: AlignedProfile) -> BarChart:
    """Chart what each host did over the whole time."""
    return _activity_chart(
        (aligned.recording_for(host.file).label or "Host", host.activities) for host in report.hosts
    )


def _activity_chart(rows: Iterable[tuple[str, Sequence[Activity]]]) -> BarChart:
    bars = [
        Bar(label, {activity.name: activity.time_us for activity in activities})
        for label, activities in rows
    ]
    largest_first = sorted(BarChart(bars, ACTIVITY_LABELS).legend(), key=lambda part: -part.time_us)
    return BarChart(bars, {part.colour: part.label for part in largest_first})


def rank_bars(report: Report) -> BarChart:
    """Chart each rank's own work and waiting. The chart is empty for a single rank."""
    bars = [
        Bar(
            "Unranked" if rank.rank is None else f"Rank {rank.rank}",
            {"compute": rank.own_us, "communication": rank.waiting_us},
            "slowest" if rank.rank == report.slowest_rank else "",
        )
        for rank in report.ranks
    ]
    return BarChart(bars if len(bars) > 1 else [], _RANK_PARTS)
