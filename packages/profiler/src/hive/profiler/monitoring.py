"""Step time and idle share of a running job, again and again."""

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
from hive.profiler.capturing import xla
from hive.profiler.capturing.errors import BusyError, EndedError, IdleError
from hive.profiler.capturing.live import record_until_interrupted
from hive.profiler.capturing.options import Options
from hive.profiler.capturing.session import Session
from hive.profiler.capturing.sources import Server, Source

_MOST_FAILED_ROUNDS = 3
_UTILIZATION, _IDLE, _STEPS = 1, 2, 3


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What is not known is None."""

    time: datetime = field(default_factory=lambda: datetime.now().astimezone())
    source: str
    rank: int | None = None
    step_ms: float | None = None
    idle_pct: float | None = None
    matrix_unit_pct: float | None = None
    text: str | None = None
    """The server's own words, from a Monitor call."""
    error: str | None = None


class Monitor:
    """Uses a server's Monitor call where it has one, and short captures for everything else."""

    def __init__(
        self,
        sources: Sequence[Source],
        window: timedelta,
        *,
        level: int = 2,
        timestamp: bool = False,
    ) -> None:
        self._options = Options(duration=window, attempts=1)
        self._level, self._timestamp = level, timestamp
        self._asked = [source for source in sources if isinstance(source, Server)]
        self._captured: list[Source] = [each for each in sources if not isinstance(each, Server)]

    def rounds(self, *, every: timedelta, count: int | None) -> Iterator[list[Reading]]:
        """Ends when the job has. Raises if nothing answers at first, or for several rounds."""
        failed, due = _MOST_FAILED_ROUNDS - 1, 0.0
        for number in itertools.islice(itertools.count(), count):
            time.sleep(max(due - time.monotonic(), 0))
            due = time.monotonic() + every.total_seconds()
            readings, errors = self._look()
            if number and not readings and all(isinstance(e, EndedError) for e in errors.values()):
                return
            alive = readings or any(isinstance(e, IdleError | BusyError) for e in errors.values())
            failed = 0 if alive else failed + 1
            if failed == _MOST_FAILED_ROUNDS:
                raise next(iter(errors.values()))
            yield readings + [Reading(source=name, error=e.message) for name, e in errors.items()]

    def _look(self) -> tuple[list[Reading], dict[str, HiveError]]:
        readings, errors = block(self._ask())
        with tempfile.TemporaryDirectory(prefix="hive-monitor-") as folder:
            session = Session(self._options, Path(folder))
            record_until_interrupted(session, self._captured)
            if session.stopping.is_set():
                raise KeyboardInterrupt
            readings += (_from_trace(*each) for each in sorted(session.files.items()))
        return readings, errors | session.missing

    async def _ask(self) -> tuple[list[Reading], dict[str, HiveError]]:
        readings: list[Reading] = []
        errors: dict[str, HiveError] = {}

        async def ask(server: Server) -> None:
            try:
                response = await xla.ask_monitor(
                    connections,
                    server,
                    seconds=self._options.seconds,
                    level=self._level,
                    timestamp=self._timestamp,
                )
                readings.append(_from_response(response, str(server)))
            except xla.UnsupportedError:
                self._asked.remove(server)
                self._captured.append(server)
            except HiveError as error:
                errors[str(server)] = error

        async with Connections() as connections:
            await asyncio.gather(*map(ask, self._asked))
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
