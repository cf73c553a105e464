"""Charts of stacked bars: where the time of devices, hosts and ranks went."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hive.profiler.analysis.results import Activity, DeviceTotals, Report
from hive.profiler.analysis.wording import ACTIVITIES
from hive.profiler.report.lineup import Lineup
from hive.profiler.report.page.words import percent

MAX_BARS = 256

_DEVICE_PARTS = {
    "compute": "compute",
    "communication": "communication that no compute hid",
    "copy": "copies and other work",
    "idle": "idle",
}
_RANK_PARTS = {"compute": "its own work", "communication": "waiting for other ranks"}


class Part(NamedTuple):
    colour: str
    words: str
    time_us: float


class Bar(NamedTuple):
    label: str
    times_us: Mapping[str, float]
    """By colour."""
    remark: str = ""

    @property
    def total_us(self) -> float:
        return sum(self.times_us.values())


@dataclass(frozen=True)
class Bars:
    bars: Sequence[Bar]
    words: Mapping[str, str]
    """For each colour, in the order of a bar's parts."""

    def __len__(self) -> int:
        return len(self.bars)

    @property
    def total_us(self) -> float:
        return sum(bar.total_us for bar in self.bars)

    def shown(self) -> Sequence[Bar]:
        return (
            sorted(self.bars, key=lambda bar: not bar.remark)[:MAX_BARS] if self.cut else self.bars
        )

    @property
    def cut(self) -> bool:
        return len(self.bars) > MAX_BARS

    def placed(self, bar: Bar) -> Iterator[tuple[Part, float, float]]:
        """Each part, with its left edge and width in percent of the longest bar."""
        longest, left = max(one.total_us for one in self.bars), 0.0
        for part in self._parts(bar.times_us):
            yield part, percent(left, longest), percent(part.time_us, longest)
            left += part.time_us

    def legend(self) -> list[Part]:
        sums: dict[str, float] = defaultdict(float)
        for bar in self.bars:
            for colour, time in bar.times_us.items():
                sums[colour] += time
        return self._parts(sums)

    def _parts(self, times_us: Mapping[str, float]) -> list[Part]:
        parts = (
            Part(colour, words, times_us.get(colour, 0)) for colour, words in self.words.items()
        )
        return [part for part in parts if part.time_us > 0]


def device_label(device: DeviceTotals, lineup: Lineup) -> str:
    return lineup.source_of(device.file).name_of(device.name)


def device_bars(report: Report, lineup: Lineup) -> Bars:
    bars = [Bar(device_label(device, lineup), _device_times(device)) for device in report.devices]
    return Bars(bars, _DEVICE_PARTS)


def _device_times(device: DeviceTotals) -> dict[str, float]:
    """They add up to the span, which compute, communication and copies as such overlap in."""
    times = {
        "compute": device.compute_us,
        "communication": device.exposed_comm_us,
        "idle": device.idle_us,
    }
    return times | {"copy": max(round(device.span_us - sum(times.values()), 3), 0)}


def idle_bars(report: Report, lineup: Lineup) -> Bars:
    idle = (device for device in report.devices if device.idle_us)
    return _of_activities((device_label(one, lineup), one.idle_activities) for one in idle)


def host_bars(report: Report, lineup: Lineup) -> Bars:
    return _of_activities(
        (lineup.source_of(host.file).label or "Host", host.activities) for host in report.hosts
    )


def _of_activities(rows: Iterable[tuple[str, Sequence[Activity]]]) -> Bars:
    bars = [Bar(label, {one.name: one.time_us for one in listed}) for label, listed in rows]
    largest_first = sorted(Bars(bars, ACTIVITIES).legend(), key=lambda part: -part.time_us)
    return Bars(bars, {part.colour: part.words for part in largest_first})


def rank_bars(report: Report) -> Bars:
    bars = [
        Bar(
            "Unranked" if rank.rank is None else f"Rank {rank.rank}",
            {"compute": rank.own_us, "communication": rank.waiting_us},
            "slowest" if rank.rank == report.slowest_rank else "",
        )
        for rank in report.ranks
    ]
    return Bars(bars if len(bars) > 1 else [], _RANK_PARTS)
