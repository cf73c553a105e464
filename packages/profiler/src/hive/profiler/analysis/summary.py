"""Writes the report's summary, which says in a few sentences where the time went.

A run can be slow without having any known fault, so the summary is written for every report.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from hive.core import format_money, shorten
from hive.profiler.analysis.labels import ACTIVITY_LABELS, format_time_us
from hive.profiler.analysis.results import Activity, DeviceTotals, HostTotals, OpTotals

_NOTABLE_SHARE = 0.05
_MUCH_IDLE_SHARE = 0.2
_CAUSES = {
    "queued": "the next kernel was already queued, so the host is not to blame",
    "sync": "the host was waiting too, for the runtime or another device",
}


def summarize_devices(devices: Sequence[DeviceTotals], idle_ops: Sequence[OpTotals]) -> str:
    """Describe how the devices spent their time, or return "" if they recorded none."""
    whole, idle = sum(d.span_us for d in devices), sum(d.idle_us for d in devices)
    if not whole:
        return ""
    times = {
        "computing": sum(device.compute_us for device in devices),
        "communicating": sum(device.comm_us for device in devices),
        "copying memory": sum(device.copy_us for device in devices),
        "idle": idle,
    }
    sentences = [
        f"The {'devices are' if devices[1:] else 'device is'} {_describe_shares(times, whole)}."
    ]
    if idle >= _MUCH_IDLE_SHARE * whole:
        name, time = sum_activities(device.idle_activities for device in devices)[0]
        cause = _CAUSES.get(name, f"the host was {ACTIVITY_LABELS[name]}")
        sentences.append(f"For {time / idle:.0%} of the idle time, {cause}.")
        if idle_ops and name not in ("queued", "untraced"):
            op, cost = shorten(idle_ops[0].name, 80), format_time_us(idle_ops[0].self_us)
            sentences.append(f"The host's costliest op in idle time is {op} ({cost}).")
    costs = [device.idle_cost_per_hour for device in devices]
    if None not in costs and (total := sum(filter(None, costs))):
        sentences.append(f"Idle time costs {format_money(total)} for each hour of the run.")
    return " ".join(sentences)


def summarize_hosts(hosts: Sequence[HostTotals]) -> str:
    """Describe how the hosts spent their time, or return "" if they recorded none."""
    if not (whole := sum(host.span_us for host in hosts)):
        return ""
    times = {
        ACTIVITY_LABELS[name]: time for name, time in sum_activities(h.activities for h in hosts)
    }
    return f"The job is {_describe_shares(times, whole)}."


def sum_activities(groups: Iterable[Iterable[Activity]]) -> list[tuple[str, float]]:
    """Return each activity's name and summed time, longest first."""
    times: dict[str, float] = defaultdict(float)
    for part in itertools.chain.from_iterable(groups):
        times[part.name] += part.time_us
    return sorted(times.items(), key=lambda item: -item[1])


def _describe_shares(times: Mapping[str, float], whole: float) -> str:
    (top_label, top_time), *rest = sorted(times.items(), key=lambda item: -item[1])
    parts = [f"{top_label} {top_time / whole:.0%} of the time"]
    parts += [
        f"{label} {time / whole:.0%}" for label, time in rest if time >= _NOTABLE_SHARE * whole
    ]
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
