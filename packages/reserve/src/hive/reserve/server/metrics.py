"""What Prometheus scrapes. No label holds a user's name, and what is unknown has no sample."""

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
_OF_GPU = ["node", "gpu", "model", "simulated"]


@dataclass(frozen=True)
class _Gauges(Collector):
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


class Metrics:
    def __init__(self, calendar: LocalCalendar) -> None:
        self._calendar = calendar
        self._registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self._registry)
        self._requests = prometheus.Histogram(
            "hive_http_request_duration_seconds",
            "From a request's arrival until its answer begins.",
            ["operation", "status"],
            buckets=(0.01, 0.05, 0.25, 1, 5, 30),
            registry=self._registry,
        )
        self._lock = threading.Lock()
        self._looked: tuple[float, bytes, bytes] | None = None

    def observe(self, operation: str, status: int, seconds: float) -> None:
        self._requests.labels(operation, status).observe(seconds)

    def render(self, *, detailed: bool) -> bytes:
        """Anyone may ask, so the calendar is looked at only every few seconds."""
        with self._lock:
            if not self._looked or time.monotonic() - self._looked[0] > FRESH_FOR_S:
                self._looked = self._look()
            _, totals, details = self._looked
        return prometheus.generate_latest(self._registry) + totals + (details if detailed else b"")

    def _look(self) -> tuple[float, bytes, bytes]:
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
    gpus.update((one.status, str(one.gpu.simulated).lower()) for one in overview.gpus)
    yield _gauge("gpus", "GPUs and MIG slices.", ["status", "simulated"], gpus)
    unread = len(overview.unread)
    counts = {("up",): len(nodes) - unread, ("unread",): unread}
    yield _gauge("nodes", "Nodes in the inventory.", ["state"], counts)


def _details(overview: Overview, nodes: list[str]) -> Iterator[Metric]:
    up = {(name,): name not in overview.unread for name in nodes}
    yield _gauge("node_up", "Whether it has a fresh reading.", ["node"], up)
    gpus = {
        (gpu.node, gpu.number, gpu.model or "", str(gpu.simulated).lower()): one
        for one in overview.gpus
        for gpu in [one.gpu]
    }
    booked = {labels: one.holder is not None for labels, one in gpus.items()}
    yield _gauge("gpu_booked", "Whether a booking holds it now.", _OF_GPU, booked)
    busy = {labels: one.sighting.utilization_pct for labels, one in gpus.items()}
    yield _gauge("gpu_utilization_ratio", "How busy it is.", _OF_GPU, busy, scale=0.01)
    used = {labels: one.sighting.memory_used_mib for labels, one in gpus.items()}
    yield _gauge("gpu_memory_used_bytes", "Its memory in use.", _OF_GPU, used, scale=_MIB)
    total = {labels: one.gpu.memory_total_mib for labels, one in gpus.items()}
    yield _gauge("gpu_memory_total_bytes", "All of its memory.", _OF_GPU, total, scale=_MIB)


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
