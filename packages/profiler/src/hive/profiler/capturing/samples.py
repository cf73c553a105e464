"""Turns samples into Chrome trace JSON, in which equal stacks in a row are one event.

A log of the hook has tab-separated lines:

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
from hive.profiler.capturing import injection
from hive.profiler.formats.kineto import SAMPLED_VERSION

_LIBRARY_ROOT = re.compile(r".*/(site-packages|dist-packages|python3\.\d+t?)/")
_MACHINERY = re.compile(r"<frozen (importlib|runpy|site)|runpy\.py|.*/profile/hook/")
_PARKED = re.compile(
    r"(\w+\.)?(wait|_wait_for_tstate_lock|join|select|accept|_worker) "
    r"\((threading|selectors|socket|concurrent/futures/thread)\.py:"
)
_TORCHRUN_WAITING = re.compile(r"(\w+\.)?_invoke_run \(torch/distributed/elastic/")

Event = dict[str, object]


def write_trace(logs: Sequence[Path], file: Path, *, rank: int) -> None:
    warnings: list[str] = []
    _write((event for log in logs for event in _Log(warnings).events(log)), file, rank, warnings)


def write_spied_trace(recorded: bytes, file: Path) -> None:
    """From py-spy's own Chrome trace, which has an event for each end of a call."""
    try:
        edges = msgspec.json.decode(recorded, type=list[_Edge])
    except msgspec.DecodeError as error:
        raise HiveError(f"What py-spy wrote cannot be read: {error}") from error
    _write(_spied_events(edges), file, 0, [])


def _write(events: Iterable[Event], file: Path, rank: int, warnings: list[str]) -> None:
    with atomic_write(file) as draft, gzip.open(draft, "wb", compresslevel=3) as out:
        out.write(b'{"traceEvents": [')
        sampled = False
        for place, event in enumerate(events):
            out.write((b",\n" if place else b"\n") + msgspec.json.encode(event))
            sampled = sampled or event["ph"] == "X"
        if not sampled:
            warnings.append("No sample was taken. The program may have ended too soon.")
        header = {
            "distributedInfo": {"rank": rank},
            "hiveSampled": {"version": SAMPLED_VERSION, "warnings": warnings},
        }
        out.write(b"\n]," + msgspec.json.encode(header).removeprefix(b"{") + b"\n")


class _Place(msgspec.Struct):
    filename: str
    line: int | None = None


class _Edge(msgspec.Struct):
    ph: str
    name: str
    pid: int
    tid: int
    ts: int
    args: _Place


def _spied_events(edges: Iterable[_Edge]) -> list[Event]:
    events: list[Event] = []
    stacks: dict[tuple[int, int], list[tuple[int, Event]]] = {}
    for edge in edges:
        stack = stacks.setdefault((edge.pid, edge.tid), [])
        if edge.ph == "B":
            # What has no file is the command line, which py-spy puts under each stack.
            name = edge.args.filename and _label(edge.name, edge.args.filename, f"{edge.args.line}")
            event = _event(name or "", edge.pid, edge.tid, edge.ts, 0)
            stack.append((edge.ts, event))
            events.append(event)
        elif stack:
            since, event = stack.pop()
            event["dur"] = edge.ts - since
    return [event for event in events if event["name"] and event["dur"]]


def _event(function: str, pid: int, tid: int, since: int, duration: int) -> Event:
    where = {"pid": pid, "tid": tid, "ts": since, "dur": duration}
    return {"ph": "X", "cat": "python_function", "name": function, **where}


class _Open(NamedTuple):
    function: str
    since: int


class _Log:
    def __init__(self, warnings: list[str]) -> None:
        self._warnings = warnings
        self._functions: list[str | None] = []
        self._stacks: dict[str, list[_Open]] = {}
        self._threads: dict[str, int] = {}
        self._pid, self._main, self._now = 0, "", 0

    def events(self, log: Path) -> Iterator[Event]:
        with log.open(encoding="utf-8", errors="replace", newline="\n") as lines:
            try:
                # A last line without its end was being written when the log was copied.
                for line in filter(lambda line: line.endswith("\n"), lines):
                    yield from self._take(line[:-1].split("\t"))
            except (ValueError, IndexError):
                self._warnings.append(f"The later samples of process {self._pid} are damaged.")
        for thread in self._stacks:
            yield from self._change(thread, [])

    def _take(self, fields: list[str]) -> Iterator[Event]:
        match fields:
            case ["t", time]:
                self._now = int(time)
            case ["s", thread, numbers]:
                yield from self._change(thread, self._stack(thread, numbers))
            case ["f", name, file, line]:
                self._functions.append(_label(name, file, line))
            case ["hive-samples", injection.VERSION, pid, main]:
                self._pid, self._main = int(pid), main
                self._threads[main] = 1
                named = {"name": "thread_name", "args": {"name": "MainThread"}}
                yield {"ph": "M", "pid": self._pid, "tid": 1, **named}
            case ["hive-samples", *_]:
                raise HiveError("A newer hive took these samples.", remedy="Upgrade it here too.")
            case ["full"]:
                self._warnings.append(
                    f"Process {self._pid} filled its log, so sampling ended early."
                )
            case _:
                raise ValueError(fields)

    def _stack(self, thread: str, numbers: str) -> list[str]:
        stack = [name for number in numbers.split() if (name := self._functions[int(number)])]
        # Pools, monitors and launchers wait all their life, and would top every report.
        waiting = _TORCHRUN_WAITING if thread == self._main else _PARKED
        return [] if stack and waiting.match(stack[-1]) else stack

    def _change(self, thread: str, new: list[str]) -> Iterator[Event]:
        stack = self._stacks.setdefault(thread, [])
        kept = 0
        while kept < min(len(stack), len(new)) and stack[kept].function == new[kept]:
            kept += 1
        # Events that start and end together are written outermost first, which keeps their order.
        for function, since in stack[kept:]:
            if since < self._now:
                tid = self._threads.setdefault(thread, len(self._threads) + 1)
                yield _event(function, self._pid, tid, since, self._now - since)
        stack[kept:] = [_Open(function, self._now) for function in new[kept:]]


def _label(name: str, file: str, line: str) -> str | None:
    """Without the folders, which differ from node to node. None for what only starts imports."""
    library = _LIBRARY_ROOT.match(file)
    short = file[library.end() :] if library else file.rpartition("/")[2]
    if _MACHINERY.match(short) or _MACHINERY.match(file):
        return None
    return f"{name} ({short}:{line})"
