"""Samples this process's stacks while a request lies in the run's folder, for `hive profile`.

This runs inside the job, on Python 3.8 or later. It imports only what is built in, holds no open
file, handles no signal, and binds its functions before the job can patch them.
"""
# ruff: noqa: PTH100, PTH120, PTH123, PTH208

from __future__ import annotations

import atexit
import gc
import os
import sys
from _thread import allocate_lock, get_ident, start_new_thread
from builtins import open  # noqa: A004, UP029
from os import getpid, listdir
from time import monotonic, time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

    Function = tuple[str, str, int]

VERSION = "1"
POLL_S = 0.2
MAX_BYTES = 256 * 1024**2

_signal = __import__("_signal")  # `signal` would import `enum` into every process.


def install(folder: str) -> None:
    # A run started inside another inherits the outer one's hook, which must stay out of it.
    if os.path.dirname(folder) != os.path.abspath(os.environ["HIVE_RUN_DIR"]):
        return
    if os.environ.get("HIVE_PROFILE__HOOK", "").lower() in ("0", "false", "f", "no", "n", "off"):
        return
    # This raises in a subinterpreter, which could not end with a thread of ours in it.
    _signal.set_wakeup_fd(_signal.set_wakeup_fd(-1))
    watcher = Watcher(folder + "/captures")
    watcher.start()
    atexit.register(watcher.stop)
    os.register_at_fork(after_in_child=watcher.start)
    if sys.version_info >= (3, 12):
        os.register_at_fork(before=_excuse_our_thread)


def _excuse_our_thread() -> None:
    """Python warns of a fork with threads. That is for the job's own threads only."""
    try:
        alone = len(listdir("/proc/self/task")) <= 2
        filters = __import__("warnings").filters
    except (OSError, ImportError):
        return
    rule = ("ignore", _ForkWarning, DeprecationWarning, None, 0)
    filters[:] = [rule] * alone + [other for other in filters if other != rule]


class _ForkWarning:
    @staticmethod
    def match(text: str) -> bool:
        return "is multi-threaded, use of fork" in text


class Watcher:
    def __init__(self, captures: str) -> None:
        self.captures = captures

    def start(self) -> None:
        self.main = get_ident()
        self.seen: set[str] = set()
        self.recordings: list[Recording] = []
        self.wanted, self.running = allocate_lock(), allocate_lock()
        self.wanted.acquire()
        self.running.acquire()
        # The thread inherits this mask, so it never takes a signal that is meant for the job.
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        try:
            start_new_thread(self.run, ())
        except RuntimeError:
            self.running.release()
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)

    def stop(self) -> None:
        if self.wanted.locked():
            self.wanted.release()
            self.running.acquire(timeout=1)

    def run(self) -> None:
        try:
            self.watch()
        except BaseException:  # noqa: BLE001 - nothing of ours may reach the job's stderr
            return
        finally:
            self.running.release()

    def watch(self) -> None:
        stopping, polled = False, -POLL_S
        while not stopping:
            if not self.recordings or monotonic() - polled >= POLL_S:
                self.recordings = [each for each in self.recordings if each.flush()]
                self.take_requests()
                polled = monotonic()
            pause = min((each.interval for each in self.recordings), default=POLL_S)
            stopping = self.wanted.acquire(timeout=pause)
            if self.recordings and not stopping:
                stacks = _stacks()
                for recording in self.recordings:
                    recording.add(stacks)
        for recording in self.recordings:
            recording.flush()

    def take_requests(self) -> None:
        for name in self.unseen():
            try:
                with open(f"{self.captures}/{name}/request", "rb") as file:
                    request = dict(word.split("=") for word in file.read(999).decode().split())
                self.seen.add(name)
                known = request["version"] == VERSION and request["kind"] == "sample"
                if known and time() < float(request["expires"]):
                    self.recordings.append(Recording(f"{self.captures}/{name}", request, self.main))
            except (OSError, KeyError, ValueError):
                continue

    def unseen(self) -> set[str]:
        try:
            return set(listdir(self.captures)) - self.seen
        except OSError:
            return set()


def _stacks() -> dict[int, list[Function]]:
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
    return {thread: _stack(frame) for thread, frame in frames.items()}


def _stack(frame: FrameType | None) -> list[Function]:
    stack = []
    while frame:
        code = frame.f_code
        name = getattr(code, "co_qualname", code.co_name)
        stack.append((name, code.co_filename, code.co_firstlineno))
        frame = frame.f_back
    return stack


class Recording:
    """One process's answer to one request. It is appended as it grows, so it survives a kill."""

    def __init__(self, folder: str, request: dict[str, str], main: int) -> None:
        self.interval = max(float(request["interval"]), 0.001)
        self.ends = monotonic() + float(request["duration"])
        self.epoch = time() - monotonic()
        self.path = f"{folder}/{getpid()}-{self.now()}.samples"
        self.functions: dict[Function, int] = {}
        self.stacks: dict[int, list[Function]] = {}
        self.lines = [f"hive-samples\t{VERSION}\t{getpid()}\t{main}", f"t\t{self.now()}"]
        self.over = False
        self.flush()

    def now(self) -> int:
        return int((self.epoch + min(monotonic(), self.ends)) * 1e6)

    def add(self, stacks: dict[int, list[Function]]) -> None:
        if self.over:
            return
        for thread in {*stacks, *self.stacks}:
            stack = stacks.get(thread, [])
            if stack != self.stacks.get(thread):
                numbers = " ".join([self.number(function) for function in reversed(stack)])
                self.lines.append(f"s\t{thread}\t{numbers}")
        self.stacks = stacks
        self.lines.append(f"t\t{self.now()}")
        self.over = monotonic() >= self.ends

    def number(self, function: Function) -> str:
        if function not in self.functions:
            self.functions[function] = len(self.functions)
            fields = (str(field).replace("\t", " ").replace("\n", " ") for field in function)
            self.lines.append("\t".join(["f", *fields]))
        return str(self.functions[function])

    def flush(self) -> bool:
        """Returns whether to go on. Removing the capture's folder ends it too."""
        lines, self.lines = self.lines, []
        try:
            with open(self.path, "ab", buffering=0) as file:
                file.write("".join(f"{line}\n" for line in lines).encode(errors="replace"))
                if file.tell() > MAX_BYTES:
                    file.write(b"full\n")
                    return False
        except OSError:
            return False
        return not self.over
