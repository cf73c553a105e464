"""`capture_tpu_profile`: the command of cloud-tpu-profiler, done by hive."""

from __future__ import annotations

import argparse
import os
import re
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NoReturn

from hive.core import InputError, cli

if TYPE_CHECKING:
    from hive.profiler.capturing.sources import Source
    from hive.profiler.monitoring import Reading

_TRACE_MS, _MONITOR_MS = 2000, 1000
_MOST_MS = 3_600_000
_WORKER_PORT, _PROFILER_PORT = "8470", "8466"

_TEXTS = {
    "tpu": "a Cloud TPU's name; $TPU_NAME by default",
    "tpu_zone": "its zone; this machine's by default",
    "gcp_project": "its project; this machine's by default",
    "service_addr": "a profiler server's HOST:PORT, in place of --tpu",
    "workers_list": "HOST or HOST:PORT of each worker to trace, with commas; all by default",
    "logdir": "where the traces go: a folder, gs:// or s3://",
}
_NUMBERS = {
    "duration_ms": (0, f"how long; 0 is {_TRACE_MS} to trace and {_MONITOR_MS} to monitor"),
    "num_tracing_attempts": (3, "tries in all"),
    "monitoring_level": (0, "print in place of tracing: 1 utilization, 2 also idle and step time"),
    "num_queries": (100, "how many samples to print"),
    "host_tracer_level": (2, "1 the program's own marks, 2 the usual events, 3 all"),
}
_SWITCHES = {
    "include_dataset_ops": "trace the input pipeline too",
    "display_timestamp": "print the time of each sample",
}


def main() -> NoReturn:
    asked = _parser().parse_args()
    cli.exit_after(lambda: _run(asked), debug=asked.debug)


def _run(asked: argparse.Namespace) -> None:
    if asked.monitoring_level not in (0, 1, 2):
        raise InputError("--monitoring_level must be 0, 1 or 2.")
    if asked.duration_ms > _MOST_MS:
        raise InputError("--duration_ms is longer than the limit of one hour.")
    if not (asked.logdir or asked.monitoring_level):
        raise InputError(
            "There is nowhere to write.", remedy="Give --logdir or --monitoring_level."
        )
    from hive.profiler.capturing.sources import resolve

    workers = _workers(asked)
    if asked.monitoring_level:
        _monitor(resolve(workers[:1]), asked)
    else:
        _trace(resolve(_listed(asked.workers_list, workers[0]) or workers), asked)


def _workers(asked: argparse.Namespace) -> list[str]:
    """The master comes first."""
    from hive.profiler import tpu_workers

    if asked.service_addr and asked.tpu:
        cli.warn("--service_addr is used, and --tpu is ignored.")
    name = asked.service_addr or asked.tpu or os.environ.get("TPU_NAME")
    if not name:
        raise InputError("There is nothing to profile.", remedy="Give --tpu or --service_addr.")
    if asked.service_addr or name.startswith("grpc://"):
        return [_address(word, _PROFILER_PORT) for word in name.split(",")]
    return tpu_workers(name, zone=asked.tpu_zone, project=asked.gcp_project)


def _listed(workers: str | None, master: str) -> list[str]:
    port = master.rpartition(":")[2]
    return [_address(word, port) for word in (workers or "").replace(",", " ").split()]


def _address(word: str, usual_port: str) -> str:
    host, port = re.split(r":(?=\d+$)|$", word.strip().removeprefix("grpc://"))[:2]
    return f"{host}:{_PROFILER_PORT if port == _WORKER_PORT else port or usual_port}"


def _trace(sources: list[Source], asked: argparse.Namespace) -> None:
    from hive.profiler.capturing.live import capture_from
    from hive.profiler.capturing.options import Options
    from hive.profiler.cli.output import show_capture

    milliseconds = asked.duration_ms or _TRACE_MS
    options = Options(
        duration=timedelta(milliseconds=milliseconds),
        attempts=asked.num_tracing_attempts,
        host_level=asked.host_tracer_level,
        dataset_ops=asked.include_dataset_ops,
    )
    with cli.progress(f"Recording for {milliseconds} ms (Ctrl-C ends it early)"):
        captured = capture_from(sources, options, os.path.expandvars(asked.logdir))
    show_capture(captured, as_json=False)


def _monitor(sources: list[Source], asked: argparse.Namespace) -> None:
    from hive.profiler.monitoring import Monitor

    window = timedelta(milliseconds=asked.duration_ms or _MONITOR_MS)
    level, timestamp = asked.monitoring_level, asked.display_timestamp
    monitor = Monitor(sources, window, level=level, timestamp=timestamp)
    for number, (reading, *_) in enumerate(
        monitor.rounds(every=window, count=asked.num_queries), 1
    ):
        cli.print_line(f"Sample {number}\n{(reading.text or _describe(reading, asked)).rstrip()}\n")


def _describe(reading: Reading, asked: argparse.Namespace) -> str:
    """For a server that has no words of its own."""

    def figure(name: str, value: float | None, unit: str) -> str:
        return f"{name}: " + ("unknown" if value is None else f"{value:.1f}{unit}")

    lines = [f"Time: {reading.time:%H:%M:%S}"] if asked.display_timestamp else []
    if reading.error:
        return "\n".join([*lines, reading.error])
    busy = None if reading.idle_pct is None else 100 - reading.idle_pct
    lines.append(figure("Device utilization", busy, "%"))
    if asked.monitoring_level > 1:
        lines += (
            figure("Device idle", reading.idle_pct, "%"),
            figure("Step", reading.step_ms, " ms"),
        )
    return "\n".join(lines)


def _parser() -> argparse.ArgumentParser:
    """Flags are read as Abseil reads them: with one dash or two, and `--noflag` for false."""
    parser = argparse.ArgumentParser(
        prog="capture_tpu_profile",
        usage="capture_tpu_profile (--tpu NAME | --service_addr HOST:PORT) --logdir DIR [FLAGS]",
        description="cloud-tpu-profiler's command, done by hive. See also `hive profile`.",
        epilog="Example: capture_tpu_profile --tpu=my-tpu --logdir=gs://my-bucket/runs",
        allow_abbrev=False,
    )
    _add(parser, "debug", "add the traceback to errors", action="store_true")
    for name, summary in _TEXTS.items():
        _add(parser, name, summary, metavar="TEXT")
    for name, (default, summary) in _NUMBERS.items():
        _add(parser, name, f"{summary} ({default})", metavar="N", type=_number, default=default)
    for name, summary in _SWITCHES.items():
        truth = {"type": _truth, "nargs": "?", "const": True, "default": True}
        _add(parser, name, f"{summary} (true)", metavar="BOOL", **truth)
        _add(parser, f"no{name}", argparse.SUPPRESS, dest=name, action="store_false")
    return parser


def _add(parser: argparse.ArgumentParser, name: str, summary: str, **how: Any) -> None:
    parser.add_argument(f"--{name}", help=summary, **how)
    parser.add_argument(f"-{name}", help=argparse.SUPPRESS, **how)


def _number(text: str) -> int:
    if not re.fullmatch("[0-9]{1,12}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)


def _truth(text: str) -> bool:
    if text.lower() not in ("true", "t", "1", "false", "f", "0"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return text.lower() in ("true", "t", "1")
