"""Logs the stacks of every thread. samples.py describes the log."""
# ruff: noqa: PTH123

from __future__ import annotations

import gc
import sys
from _thread import get_ident
from builtins import open  # noqa: A004, UP029
from os import getpid
from time import monotonic, time

from .request import VERSION, Request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

    Function = tuple[str, str, int]
    Stacks = dict[int, list[Function]]

MAX_BYTES = 256 * 1024**2


def take_stacks() -> Stacks:
    """Return the stack of every other thread."""
    # Taking the frames of another interpreter corrupts its heap.
    interpreters = sys.modules.get("_interpreters") or sys.modules.get("_xxsubinterpreters")
    if interpreters and len(interpreters.list_all()) > 1:
        return {}
    # Before Python 3.12, a collection that begins inside this call can deadlock the process.
    pause = sys.version_info < (3, 12) and gc.isenabled()
    if pause:
        gc.disable()
    try:
        frames = sys._current_frames()
    finally:
        if pause:
            gc.enable()
    del frames[get_ident()]
    return {thread: stack_of(frame) for thread, frame in frames.items()}


def stack_of(frame: FrameType | None) -> list[Function]:
    """Return the functions of a stack, innermost first."""
    stack = []
    while frame:
        code = frame.f_code
        name = getattr(code, "co_qualname", code.co_name)
        stack.append((name, code.co_filename, code.co_firstlineno))
        frame = frame.f_back
    return stack


class SampleLog:
    """One process's samples, appended to a file as they come so that they survive a kill."""

    def __init__(self, path: str, request: Request, main: int) -> None:
        self.path = path
        self.start, self.end = request.start, request.start + request.duration
        self.epoch = time() - monotonic()
        self.functions: dict[Function, int] = {}
        self.stacks: Stacks = {}
        self.over = not request.sample
        opening = [f"hive-samples\t{VERSION}\t{getpid()}\t{main}", self._time_line(self.start)]
        self.lines = opening if request.sample else []
        self.flush()

    def _time_line(self, moment: float) -> str:
        return f"t\t{int((self.epoch + moment) * 1e6)}"

    def add(self, stacks: Stacks) -> None:
        """Log a sample, with only the stacks that changed."""
        now = monotonic()
        if self.over or now < self.start:
            return
        for thread in {*stacks, *self.stacks}:
            stack = stacks.get(thread, [])
            if stack != self.stacks.get(thread):
                numbers = " ".join([self._number(function) for function in reversed(stack)])
                self.lines.append(f"s\t{thread}\t{numbers}")
        self.stacks = stacks
        self.lines.append(self._time_line(min(now, self.end)))
        self.over = now >= self.end

    def _number(self, function: Function) -> str:
        if function not in self.functions:
            self.functions[function] = len(self.functions)
            fields = (str(field).replace("\t", " ").replace("\n", " ") for field in function)
            self.lines.append("\t".join(["f", *fields]))
        return str(self.functions[function])

    def flush(self) -> None:
        """Write the buffered lines, and end the log if it is full or unwritable."""
        lines, self.lines = self.lines, []
        if not lines:
            return
        try:
            with open(self.path, "ab", buffering=0) as file:
                file.write("".join(f"{line}\n" for line in lines).encode(errors="replace"))
                if file.tell() > MAX_BYTES:
                    file.write(b"full\n")
                    self.over = True
        except OSError:
            self.over = True
