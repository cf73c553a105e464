"""The Prometheus metrics. No label holds a user's name, and an unknown value has no sample."""

import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, get_args

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from hive.reserve.domain.availability import Status
from hive.reserve.domain.jobs import UNFINISHED
from hive.reserve.domain.requests import Overview
from hive.reserve.service.calendar import LocalCalendar
from hive.reserve.settings import current_user

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
FRESH_FOR_S = 5.0

_MIB = 1024**2
_GPU_LABELS = ["node", "gpu", "model", "simulated"]


@dataclass(frozen=True)
class _Gauges(Collector):
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        """Return the gauges, which were computed beforehand."""
        return self.families


class Metrics:
    """Collects the metrics of the server's process, its requests and its calendar."""

    def __init__(self, calendar: LocalCalendar) -> None:
        self._calendar = calendar
        self._registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self._registry)
        self._requests = prometheus.Histogram(
            "hive_http_request_duration_seconds",
            "The time from a request's arrival until its answer begins.",
            ["operation", "status"],
            buckets=(0.01, 0.05, 0.25, 1, 5, 30),
            registry=self._registry,
        )
        self._lock = threading.Lock()
        self._cached: tuple[float, bytes, bytes] | None = None

    def observe(self, operation: str, status: int, seconds: float) -> None:
        """Record how long one request took."""
        self._requests.labels(operation, status).observe(seconds)

    def render(self, *, detailed: bool) -> bytes:
        """Return the metrics as text, with each node and GPU if `detailed` is set.

        Anyone may ask for them, so the calendar is read at most every few seconds.
        """
        with self._lock:
            if not self._cached or time.monotonic() - self._cached[0] > FRESH_FOR_S:
                self._cached = self._collect()
            _, totals, details = self._cached
        return prometheus.generate_latest(self._registry) + totals + (details if detailed else b"")

    def _collect(self) -> tuple[float, bytes, bytes]:
        calendar, user = self._calendar, current_user()
        overview, nodes = (
            calendar.nodes.overview(user),
            [n.name for n in calendar.nodes.inventory(user)],
        )
        jobs = Counter(job.state for job in calendar.jobs.list(user, everyone=True, limit=0))
        is_watched = calendar.watcher.get(user) is not None
        totals = [
            _gauge("watcher_up", "Whether a watcher is running.", [], {(): is_watched}),
            _gauge("jobs", "Unfinished jobs.", ["state"], {(s,): jobs[s] for s in UNFINISHED}),
            *_totals(overview, nodes),
        ]
        return time.monotonic(), _text(totals), _text(_details(overview, nodes))


def _totals(overview: Overview, nodes: list[str]) -> Iterator[Metric]:
    gpus = Counter({(status, "false"): 0 for status in get_args(Status)})
    gpus.update((item.status, str(item.gpu.simulated).lower()) for item in overview.gpus)
    yield _gauge("gpus", "GPUs and MIG slices.", ["status", "simulated"], gpus)
    unread = len(overview.unread)
    counts = {("up",): len(nodes) - unread, ("unread",): unread}
    yield _gauge("nodes", "Nodes in the inventory.", ["state"], counts)


def _details(overview: Overview, nodes: list[str]) -> Iterator[Metric]:
    up = {(name,): name not in overview.unread for name in nodes}
    yield _gauge("node_up", "Whether the node has a fresh reading.", ["node"], up)
    gpus = {
        (gpu.node, gpu.number, gpu.model or "", str(gpu.simulated).lower()): item
        for item in overview.gpus
        for gpu in [item.gpu]
    }
    booked = {labels: item.holder is not None for labels, item in gpus.items()}
    yield _gauge("gpu_booked", "Whether a booking holds the GPU now.", _GPU_LABELS, booked)
    busy = {labels: item.sighting.utilization_pct for labels, item in gpus.items()}
    yield _gauge(
        "gpu_utilization_ratio",
        "The utilisation of the GPU, from 0 to 1.",
        _GPU_LABELS,
        busy,
        scale=0.01,
    )
    used = {labels: item.sighting.memory_used_mib for labels, item in gpus.items()}
    yield _gauge(
        "gpu_memory_used_bytes", "The GPU memory that is in use.", _GPU_LABELS, used, scale=_MIB
    )
    total = {labels: item.gpu.memory_total_mib for labels, item in gpus.items()}
    yield _gauge(
        "gpu_memory_total_bytes", "The total memory of the GPU.", _GPU_LABELS, total, scale=_MIB
    )


def _gauge(
    name: str, about: str, labels: list[str], values: Mapping[Any, int | None], *, scale: float = 1
) -> Metric:
    gauge = GaugeMetricFamily(f"hive_{name}", about, labels=labels)
    for key, value in values.items():
        if value is not None:
            gauge.add_metric(key, round(value * scale, 2))
    return gauge


def _text(families: Iterable[Metric]) -> bytes:
    return prometheus.generate_latest(_Gauges(list(families)))
