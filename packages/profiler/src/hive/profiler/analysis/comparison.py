"""Compares two profiles of the same job."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean

from hive.core import InputError, shorten
from hive.profiler.analysis.analyzer import analyze, check_top
from hive.profiler.analysis.labels import ACTIVITY_LABELS, format_time_us
from hive.profiler.analysis.results import Finding, OpTotals, Report
from hive.profiler.trace import Profile

_NOTABLE_PCT = 1
_DEVICE_TIMES = {
    "compute": "compute_us",
    "exposed communication": "exposed_comm_us",
    "copies": "copy_us",
    "idle": "idle_us",
}


@dataclass(frozen=True, kw_only=True)
class Change:
    """The difference in one measured time between two profiles.

    Attributes:
        name: What was measured, such as an op or an activity.
        before_us: The time in the earlier profile.
        after_us: The time in the later profile.
        change_us: The later time minus the earlier one.
        change_pct: The change as a percentage of the earlier time, or None if that was zero.
    """

    name: str
    before_us: float
    after_us: float
    change_us: float
    change_pct: float | None


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The differences between two profiles.

    Each list of changes holds means over the ranks, with the largest change first.

    Attributes:
        summary: The main change, in words.
        per_step: Whether the times are for one step. If not, they are for the whole recording.
        overall: The change in the median step, on the rank where that is longest. Without steps, it
            is the change in the longest recording.
        devices: The changes in the devices' compute, exposed communication, copy and idle time.
        activities: The changes in the time of each host activity.
        device_ops: The changes in the self time of device ops.
        host_ops: The changes in the self time of host ops.
        new_findings: The findings that only the later profile has.
        gone_findings: The findings that only the earlier profile has.
        warnings: Problems with either profile, and reasons why the comparison may be unfair.
    """

    summary: str
    per_step: bool
    overall: Change
    devices: tuple[Change, ...]
    activities: tuple[Change, ...]
    device_ops: tuple[Change, ...]
    host_ops: tuple[Change, ...]
    new_findings: tuple[Finding, ...]
    gone_findings: tuple[Finding, ...]
    warnings: tuple[str, ...]


def compare(before: Profile, after: Profile, *, top: int | None = 15) -> Comparison:
    """Work out what changed from one profile of a job to another.

    Args:
        before: The earlier profile, as `read` returns it.
        after: The later profile.
        top: The most ops to keep in each list, or None to keep all.

    Returns:
        The changes, per step if both profiles have steps.

    Raises:
        InputError: A profile has no events that take time, or `top` is less than 1.
    """
    check_top(top)
    reports = analyze(before, top=None), analyze(after, top=None)
    per_step = all(report.steps for report in reports)
    old, new = (_ScaledTimes(report, per_step) for report in reports)
    overall = _change("median step" if per_step else "recorded time", old.overall, new.overall)
    devices, activities = _changes(old.devices, new.devices), _changes(old.host, new.host)
    device_ops = _changes(old.device_ops, new.device_ops)
    host_ops = _changes(old.host_ops, new.host_ops)
    return Comparison(
        summary=_summary(overall, devices, activities, device_ops, host_ops),
        per_step=per_step,
        overall=overall,
        devices=devices,
        activities=activities,
        device_ops=device_ops[:top],
        host_ops=host_ops[:top],
        new_findings=_findings_only_in(new.report, old.report),
        gone_findings=_findings_only_in(old.report, new.report),
        warnings=tuple(dict.fromkeys([*_caveats(*reports), *old.warnings, *new.warnings])),
    )


class _ScaledTimes:
    """A report's times, scaled so that recordings of different lengths can be compared."""

    def __init__(self, report: Report, per_step: bool) -> None:
        if not report.ranks:
            raise InputError(
                f"There is nothing to compare. {' '.join(report.warnings)}".strip(),
                remedy="Give two traces that hold events.",
            )
        self.report, self.warnings = report, report.warnings
        medians = [rank.steps.median_us for rank in report.ranks if rank.steps]
        spans = [host.span_us for host in report.hosts] + [d.span_us for d in report.devices]
        self.overall = max(medians if per_step else spans, default=0)
        self._count = len(report.steps) if per_step else len(report.ranks)
        self.host = self._scaled(
            (part.name, part.time_us) for host in report.hosts for part in host.activities
        )
        self.devices = self._scaled(self._device_times())
        self.device_ops = self._by_self(report.top_ops if report.devices else ())
        self.host_ops = self._by_self(report.host_ops)

    def _device_times(self) -> Iterable[tuple[str, float]]:
        devices = self.report.devices
        files = len({device.file for device in devices})
        for name, field in _DEVICE_TIMES.items() if devices else ():
            yield name, files * fmean(getattr(device, field) for device in devices)

    def _by_self(self, ops: Iterable[OpTotals]) -> dict[str, float]:
        return self._scaled((op.name, op.self_us) for op in ops)

    def _scaled(self, times: Iterable[tuple[str, float]]) -> dict[str, float]:
        sums: dict[str, float] = defaultdict(float)
        for name, time in times:
            sums[name] += time / self._count
        return sums


def _change(name: str, before: float, after: float) -> Change:
    return Change(
        name=name,
        before_us=round(before, 3),
        after_us=round(after, 3),
        change_us=round(after - before, 3),
        change_pct=100 * (after - before) / before if before else None,
    )


def _changes(before: Mapping[str, float], after: Mapping[str, float]) -> tuple[Change, ...]:
    changes = (
        _change(name, before.get(name, 0), after.get(name, 0)) for name in {**before, **after}
    )
    changed = (change for change in changes if change.change_us)
    return tuple(sorted(changed, key=lambda change: -abs(change.change_us)))


def _findings_only_in(report: Report, other: Report) -> tuple[Finding, ...]:
    codes = {finding.code for finding in other.findings}
    return tuple(finding for finding in report.findings if finding.code not in codes)


def _caveats(before: Report, after: Report) -> Iterable[str]:
    if not (before.steps and after.steps):
        yield (
            "Without steps on both sides, whole recordings are compared. "
            "That is fair only if both cover the same work."
        )
    if bool(before.devices) != bool(after.devices) or before.sampled != after.sampled:
        yield "The two profiles were recorded in different ways, so their ops do not match."
    if len(before.ranks) != len(after.ranks):
        yield f"The number of ranks went from {len(before.ranks)} to {len(after.ranks)}."


def _summary(
    overall: Change,
    devices: tuple[Change, ...],
    activities: tuple[Change, ...],
    device_ops: tuple[Change, ...],
    host_ops: tuple[Change, ...],
) -> str:
    percent = overall.change_pct
    if not overall.change_us or (percent is not None and abs(percent) < _NOTABLE_PCT):
        return f"The {overall.name} is about the same: {_from_to(overall)}."
    size = "" if percent is None else f"{abs(percent):.1f}% "
    direction = "longer" if overall.change_us > 0 else "shorter"
    sentences = [f"The {overall.name} is {size}{direction}: {_from_to(overall)}."]
    # While the devices work, the host's time only mirrors theirs.
    on_device = _largest_in_same_direction(overall, devices)
    if on_device and on_device.name != "idle":
        cause, op = on_device, _largest_in_same_direction(overall, device_ops)
        sentences.append(f"The main change is in the devices' {cause.name}: {_from_to(cause)}.")
    elif on_host := _largest_in_same_direction(overall, activities):
        op = None if on_host.name == "input" else _largest_in_same_direction(overall, host_ops)
        activity = ACTIVITY_LABELS[on_host.name]
        sentences.append(f"The main change is the host's time {activity}: {_from_to(on_host)}.")
    else:
        op = None
    if op:
        sentences.append(f"The op that changed most is {shorten(op.name, 80)}: {_from_to(op)}.")
    return " ".join(sentences)


def _largest_in_same_direction(overall: Change, changes: tuple[Change, ...]) -> Change | None:
    """Return the largest change that goes the same way as the overall one."""
    return next((change for change in changes if change.change_us * overall.change_us > 0), None)


def _from_to(change: Change) -> str:
    return f"from {format_time_us(change.before_us)} to {format_time_us(change.after_us)}"
