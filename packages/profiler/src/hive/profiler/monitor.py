"""Measures a running job's step time and idle share repeatedly, for `hive profile monitor`."""

import asyncio
import itertools
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from hive import profiler
from hive.core import Connections, HiveError, block
from hive.profiler.captures import xla
from hive.profiler.captures.errors import BusyError, EndedError, IdleError
from hive.profiler.captures.live import record_until_interrupted
from hive.profiler.captures.options import CaptureOptions
from hive.profiler.captures.session import CaptureSession
from hive.profiler.captures.sources import Server, Source

_MAX_FAILED_ROUNDS = 3
# The levels of detail at which a MonitorResponse includes each figure.
_UTILIZATION, _IDLE, _STEPS = 1, 2, 3


@dataclass(frozen=True, kw_only=True)
class Reading:
    """One measurement of one source. A figure that is not known is None."""

    time: datetime = field(default_factory=lambda: datetime.now().astimezone())
    source: str
    rank: int | None = None
    step_ms: float | None = None
    idle_pct: float | None = None
    matrix_unit_pct: float | None = None
    text: str | None = None
    """The server's own description, from a Monitor call."""
    error: str | None = None


class Monitor:
    """Measures sources through a server's Monitor call, or else with short captures."""

    def __init__(
        self,
        sources: Sequence[Source],
        window: timedelta,
        *,
        level: int = 2,
        timestamp: bool = False,
    ) -> None:
        self._options = CaptureOptions(duration=window, attempts=1)
        self._level, self._timestamp = level, timestamp
        self._servers = [source for source in sources if isinstance(source, Server)]
        self._capture_sources: list[Source] = [
            source for source in sources if not isinstance(source, Server)
        ]

    def rounds(self, *, every: timedelta, count: int | None) -> Iterator[list[Reading]]:
        """Yield the readings of each round, until `count` rounds are done or the job ends.

        Raise a source's error if nothing answers in the first round, or in several in a row.
        """
        failed, due = _MAX_FAILED_ROUNDS - 1, 0.0
        for number in itertools.islice(itertools.count(), count):
            time.sleep(max(due - time.monotonic(), 0))
            due = time.monotonic() + every.total_seconds()
            readings, errors = self._measure()
            if number and not readings and all(isinstance(e, EndedError) for e in errors.values()):
                return
            alive = readings or any(isinstance(e, IdleError | BusyError) for e in errors.values())
            failed = 0 if alive else failed + 1
            if failed == _MAX_FAILED_ROUNDS:
                raise next(iter(errors.values()))
            yield readings + [Reading(source=name, error=e.message) for name, e in errors.items()]

    def _measure(self) -> tuple[list[Reading], dict[str, HiveError]]:
        readings, errors = block(self._query_servers())
        with tempfile.TemporaryDirectory(prefix="hive-monitor-") as folder:
            session = CaptureSession(self._options, Path(folder))
            record_until_interrupted(session, self._capture_sources)
            if session.stopping.is_set():
                raise KeyboardInterrupt
            readings += (_from_trace(file, name) for file, name in sorted(session.files.items()))
        return readings, errors | session.missing

    async def _query_servers(self) -> tuple[list[Reading], dict[str, HiveError]]:
        readings: list[Reading] = []
        errors: dict[str, HiveError] = {}

        async def query(server: Server) -> None:
            try:
                response = await xla.call_monitor(
                    connections,
                    server,
                    seconds=self._options.seconds,
                    level=self._level,
                    timestamp=self._timestamp,
                )
                readings.append(_from_response(response, str(server)))
            except xla.UnsupportedError:
                self._servers.remove(server)
                self._capture_sources.append(server)
            except HiveError as error:
                errors[str(server)] = error

        async with Connections() as connections:
            await asyncio.gather(*map(query, self._servers))
        return sorted(readings, key=lambda reading: reading.source), errors


def _from_response(response: Any, source: str) -> Reading:
    result = response.result
    return Reading(
        source=source,
        matrix_unit_pct=result.matrix_pct if result.detail >= _UTILIZATION else None,
        idle_pct=result.idle_pct if result.detail >= _IDLE else None,
        step_ms=result.step_ms if result.detail >= _STEPS else None,
        text=response.text or None,
    )


def _from_trace(file: Path, source: str) -> Reading:
    try:
        profile = profiler.read(file)
        report = profiler.analyze(profile, top=1)
    except HiveError as error:
        return Reading(source=source, error=error.message)
    steps = [step.duration_us for step in report.steps]
    span = sum(device.span_us for device in report.devices)
    return Reading(
        source=source,
        rank=profile.traces[0].rank if file.name.endswith(".pt.trace.json.gz") else None,
        step_ms=statistics.median(steps) / 1000 if steps else None,
        idle_pct=100 * sum(device.idle_us for device in report.devices) / span if span else None,
    )
