"""`capture_tpu_profile`, a replacement for the command of cloud-tpu-profiler."""

from __future__ import annotations

import argparse
import os
import re
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NoReturn

from hive.core import InputError, cli

if TYPE_CHECKING:
    from hive.profiler.captures.sources import Source
    from hive.profiler.monitor import Reading

_TRACE_MS, _MONITOR_MS = 2000, 1000
_MAX_DURATION_MS = 3_600_000
_WORKER_PORT, _PROFILER_PORT = "8470", "8466"

_TEXT_FLAGS = {
    "tpu": "The Cloud TPU's name. The default is $TPU_NAME.",
    "tpu_zone": "The TPU's zone. The default is this machine's.",
    "gcp_project": "The TPU's project. The default is this machine's.",
    "service_addr": "A profiler server's HOST:PORT, to use instead of --tpu.",
    "workers_list": "The workers to trace, as HOST or HOST:PORT with commas. The default is all.",
    "logdir": "The folder, or gs:// or s3:// URL, in which to save the traces.",
}
_NUMBER_FLAGS = {
    "duration_ms": (
        0,
        f"How long to record. 0 means {_TRACE_MS} when tracing and {_MONITOR_MS} when monitoring.",
    ),
    "num_tracing_attempts": (3, "How many times to try each worker."),
    "monitoring_level": (
        0,
        "Monitor instead of tracing: 1 prints utilization, and 2 adds idle and step time.",
    ),
    "num_queries": (100, "How many samples to print when monitoring."),
    "host_tracer_level": (
        2,
        "Host events to record: 1 is the program's own marks, 2 the usual events, and 3 all.",
    ),
}
_BOOLEAN_FLAGS = {
    "include_dataset_ops": "Trace the input pipeline too.",
    "display_timestamp": "Print the time of each sample.",
}


def main() -> NoReturn:
    """Parse the flags, then trace or monitor, and exit."""
    args = _parser().parse_args()
    cli.exit_after(lambda: _run(args), debug=args.debug)


def _run(args: argparse.Namespace) -> None:
    if args.monitoring_level not in (0, 1, 2):
        raise InputError("--monitoring_level must be 0, 1 or 2.")
    if args.duration_ms > _MAX_DURATION_MS:
        raise InputError("--duration_ms is longer than the limit of one hour.")
    if not (args.logdir or args.monitoring_level):
        raise InputError(
            "There is nowhere to write.", remedy="Give --logdir or --monitoring_level."
        )
    from hive.profiler.captures.sources import resolve

    workers = _workers(args)
    if args.monitoring_level:
        _monitor(resolve(workers[:1]), args)
    else:
        _trace(resolve(_parse_workers_list(args.workers_list, workers[0]) or workers), args)


def _workers(args: argparse.Namespace) -> list[str]:
    """Return the address of each worker, with the master first."""
    from hive.profiler import tpu_workers

    if args.service_addr and args.tpu:
        cli.warn("--service_addr is used, and --tpu is ignored.")
    name = args.service_addr or args.tpu or os.environ.get("TPU_NAME")
    if not name:
        raise InputError("There is nothing to profile.", remedy="Give --tpu or --service_addr.")
    if args.service_addr or name.startswith("grpc://"):
        return [_address(word, _PROFILER_PORT) for word in name.split(",")]
    return tpu_workers(name, zone=args.tpu_zone, project=args.gcp_project)


def _parse_workers_list(workers: str | None, master: str) -> list[str]:
    port = master.rpartition(":")[2]
    return [_address(word, port) for word in (workers or "").replace(",", " ").split()]


def _address(word: str, default_port: str) -> str:
    host, port = re.split(r":(?=\d+$)|$", word.strip().removeprefix("grpc://"))[:2]
    return f"{host}:{_PROFILER_PORT if port == _WORKER_PORT else port or default_port}"


def _trace(sources: list[Source], args: argparse.Namespace) -> None:
    from hive.profiler.captures.live import capture_from
    from hive.profiler.captures.options import CaptureOptions
    from hive.profiler.cli.output import show_capture

    milliseconds = args.duration_ms or _TRACE_MS
    options = CaptureOptions(
        duration=timedelta(milliseconds=milliseconds),
        attempts=args.num_tracing_attempts,
        host_level=args.host_tracer_level,
        dataset_ops=args.include_dataset_ops,
    )
    with cli.progress(f"Recording for {milliseconds} ms (Ctrl-C ends it early)"):
        captured = capture_from(sources, options, os.path.expandvars(args.logdir))
    show_capture(captured, as_json=False)


def _monitor(sources: list[Source], args: argparse.Namespace) -> None:
    from hive.profiler.monitor import Monitor

    window = timedelta(milliseconds=args.duration_ms or _MONITOR_MS)
    level, timestamp = args.monitoring_level, args.display_timestamp
    monitor = Monitor(sources, window, level=level, timestamp=timestamp)
    for number, (reading, *_) in enumerate(monitor.rounds(every=window, count=args.num_queries), 1):
        cli.print_line(f"Sample {number}\n{(reading.text or _describe(reading, args)).rstrip()}\n")


def _describe(reading: Reading, args: argparse.Namespace) -> str:
    """Format a reading from a server that sends no text of its own."""

    def figure(name: str, value: float | None, unit: str) -> str:
        return f"{name}: " + ("unknown" if value is None else f"{value:.1f}{unit}")

    lines = [f"Time: {reading.time:%H:%M:%S}"] if args.display_timestamp else []
    if reading.error:
        return "\n".join([*lines, reading.error])
    busy = None if reading.idle_pct is None else 100 - reading.idle_pct
    lines.append(figure("Device utilization", busy, "%"))
    if args.monitoring_level > 1:
        lines += (
            figure("Device idle", reading.idle_pct, "%"),
            figure("Step", reading.step_ms, " ms"),
        )
    return "\n".join(lines)


def _parser() -> argparse.ArgumentParser:
    """Build a parser that reads flags as Abseil does: one dash or two, and `--noflag` for false."""
    parser = argparse.ArgumentParser(
        prog="capture_tpu_profile",
        usage="capture_tpu_profile (--tpu NAME | --service_addr HOST:PORT) --logdir DIR [FLAGS]",
        description="Trace or monitor a TPU with cloud-tpu-profiler's flags. See `hive profile`.",
        epilog="Example: capture_tpu_profile --tpu=my-tpu --logdir=gs://my-bucket/runs",
        allow_abbrev=False,
    )
    _add_flag(parser, "debug", "Add the traceback to errors.", action="store_true")
    for name, summary in _TEXT_FLAGS.items():
        _add_flag(parser, name, summary, metavar="TEXT")
    for name, (default, summary) in _NUMBER_FLAGS.items():
        _add_flag(
            parser,
            name,
            f"{summary} (default: {default})",
            metavar="N",
            type=_number,
            default=default,
        )
    for name, summary in _BOOLEAN_FLAGS.items():
        options = {"type": _boolean, "nargs": "?", "const": True, "default": True}
        _add_flag(parser, name, f"{summary} (default: true)", metavar="BOOL", **options)
        _add_flag(parser, f"no{name}", argparse.SUPPRESS, dest=name, action="store_false")
    return parser


def _add_flag(parser: argparse.ArgumentParser, name: str, summary: str, **options: Any) -> None:
    parser.add_argument(f"--{name}", help=summary, **options)
    parser.add_argument(f"-{name}", help=argparse.SUPPRESS, **options)


def _number(text: str) -> int:
    if not re.fullmatch("[0-9]{1,12}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "t", "1", "false", "f", "0"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return text.lower() in ("true", "t", "1")
