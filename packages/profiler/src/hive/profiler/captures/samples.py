"""Converts stack samples to Chrome trace JSON, in which consecutive equal stacks are one event.

The hook's sample log has these tab-separated lines:

    hive-samples VERSION PID MAIN_THREAD
    f NAME FILE LINE      the next function; they are numbered from 0
    s THREAD NUMBERS      its stack, outermost first, from the last `t` on
    t MICROSECONDS        a sample was taken
    full                  the log reached its limit

A sample stands for the time before it. A call that holds the GIL delays the sampler until it
returns, and so the function that made the call gets the time.
"""

import gzip
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from hive.core import HiveError, atomic_write
from hive.profiler.captures import injection
from hive.profiler.formats.kineto import SAMPLED_VERSION

_LIBRARY_ROOT = re.compile(r".*/(site-packages|dist-packages|python3\.\d+t?)/")
_IMPORT_MACHINERY = re.compile(r"<frozen (importlib|runpy|site)|runpy\.py|.*/profile/hook/")
_IDLE_THREAD = re.compile(
    r"(\w+\.)?(wait|_wait_for_tstate_lock|join|select|accept|_worker) "
    r"\((threading|selectors|socket|concurrent/futures/thread)\.py:"
)
_TORCHRUN_WAITING = re.compile(r"(\w+\.)?_invoke_run \(torch/distributed/elastic/")

Event = dict[str, object]


def convert_sample_logs(logs: Sequence[Path], file: Path, *, rank: int) -> None:
    """Write one trace file from the sample logs of a rank's processes."""
    warnings: list[str] = []
    _write(
        (event for log in logs for event in _LogParser(warnings).events(log)), file, rank, warnings
    )


def convert_py_spy_trace(recorded: bytes, file: Path) -> None:
    """Write a trace file from py-spy's Chrome trace, which has begin and end events."""
    try:
        spy_events = msgspec.json.decode(recorded, type=list[_PySpyEvent])
    except msgspec.DecodeError as error:
        raise HiveError(f"Cannot read py-spy's output: {error}") from error
    _write(_pair_py_spy_events(spy_events), file, 0, [])


def _write(events: Iterable[Event], file: Path, rank: int, warnings: list[str]) -> None:
    with atomic_write(file) as draft, gzip.open(draft, "wb", compresslevel=3) as out:
        out.write(b'{"traceEvents": [')
        sampled = False
        for index, event in enumerate(events):
            out.write((b",\n" if index else b"\n") + msgspec.json.encode(event))
            sampled = sampled or event["ph"] == "X"
        if not sampled:
            warnings.append("No sample was taken. The program may have ended too soon.")
        header = {
            "distributedInfo": {"rank": rank},
            "hiveSampled": {"version": SAMPLED_VERSION, "warnings": warnings},
        }
        out.write(b"\n]," + msgspec.json.encode(header).removeprefix(b"{") + b"\n")


class _SourceLine(msgspec.Struct):
    filename: str
    line: int | None = None


class _PySpyEvent(msgspec.Struct):
    ph: str
    name: str
    pid: int
    tid: int
    ts: int
    args: _SourceLine


def _pair_py_spy_events(spy_events: Iterable[_PySpyEvent]) -> list[Event]:
    events: list[Event] = []
    stacks: dict[tuple[int, int], list[tuple[int, Event]]] = {}
    for spy_event in spy_events:
        stack = stacks.setdefault((spy_event.pid, spy_event.tid), [])
        if spy_event.ph == "B":
            # The frame without a file is the command line, which py-spy puts under each stack.
            file, line = spy_event.args.filename, spy_event.args.line
            name = file and _label(spy_event.name, file, str(line))
            event = _event(name or "", spy_event.pid, spy_event.tid, spy_event.ts, 0)
            stack.append((spy_event.ts, event))
            events.append(event)
        elif stack:
            start, event = stack.pop()
            event["dur"] = spy_event.ts - start
    return [event for event in events if event["name"] and event["dur"]]


def _event(function: str, pid: int, tid: int, start: int, duration: int) -> Event:
    fields = {"pid": pid, "tid": tid, "ts": start, "dur": duration}
    return {"ph": "X", "cat": "python_function", "name": function, **fields}


class _OpenCall(NamedTuple):
    function: str
    start: int


class _LogParser:
    def __init__(self, warnings: list[str]) -> None:
        self._warnings = warnings
        self._functions: list[str | None] = []
        self._stacks: dict[str, list[_OpenCall]] = {}
        self._threads: dict[str, int] = {}
        self._pid, self._main, self._now = 0, "", 0

    def events(self, log: Path) -> Iterator[Event]:
        with log.open(encoding="utf-8", errors="replace", newline="\n") as lines:
            try:
                # A last line without a newline was still being written when the log was copied.
                for line in filter(lambda line: line.endswith("\n"), lines):
                    yield from self._parse_line(line[:-1].split("\t"))
            except (ValueError, IndexError):
                self._warnings.append(f"The later samples of process {self._pid} are damaged.")
        for thread in self._stacks:
            yield from self._switch_stack(thread, [])

    def _parse_line(self, fields: list[str]) -> Iterator[Event]:
        match fields:
            case ["t", time]:
                self._now = int(time)
            case ["s", thread, numbers]:
                yield from self._switch_stack(thread, self._stack(thread, numbers))
            case ["f", name, file, line]:
                self._functions.append(_label(name, file, line))
            case ["hive-samples", injection.VERSION, pid, main]:
                self._pid, self._main = int(pid), main
                self._threads[main] = 1
                named = {"name": "thread_name", "args": {"name": "MainThread"}}
                yield {"ph": "M", "pid": self._pid, "tid": 1, **named}
            case ["hive-samples", *_]:
                raise HiveError("A newer hive took these samples.", remedy="Upgrade hive here too.")
            case ["full"]:
                self._warnings.append(
                    f"Process {self._pid} filled its log, so sampling ended early."
                )
            case _:
                raise ValueError(fields)

    def _stack(self, thread: str, numbers: str) -> list[str]:
        stack = [name for number in numbers.split() if (name := self._functions[int(number)])]
        # Drop idle pools, monitors and launchers, which always wait and would top every report.
        waiting = _TORCHRUN_WAITING if thread == self._main else _IDLE_THREAD
        return [] if stack and waiting.match(stack[-1]) else stack

    def _switch_stack(self, thread: str, new: list[str]) -> Iterator[Event]:
        stack = self._stacks.setdefault(thread, [])
        kept = 0
        while kept < min(len(stack), len(new)) and stack[kept].function == new[kept]:
            kept += 1
        # Events that start and end together are written outermost first, which keeps their order.
        for function, start in stack[kept:]:
            if start < self._now:
                tid = self._threads.setdefault(thread, len(self._threads) + 1)
                yield _event(function, self._pid, tid, start, self._now - start)
        stack[kept:] = [_OpenCall(function, self._now) for function in new[kept:]]


def _label(name: str, file: str, line: str) -> str | None:
    """Return a function's label, or None for a frame of the import machinery or the hook.

    The label leaves out the folders, which differ from node to node.
    """
    library = _LIBRARY_ROOT.match(file)
    short = file[library.end() :] if library else file.rpartition("/")[2]
    if _IMPORT_MACHINERY.match(short) or _IMPORT_MACHINERY.match(file):
        return None
    return f"{name} ({short}:{line})"
