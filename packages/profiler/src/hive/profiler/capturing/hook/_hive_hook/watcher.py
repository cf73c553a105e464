"""The one thread that the hook adds to a process."""
# ruff: noqa: PTH104, PTH123, PTH208

from __future__ import annotations

from _thread import allocate_lock, get_ident, start_new_thread
from builtins import open  # noqa: A004, UP029
from os import F_OK, access, getpid, listdir, rename
from time import monotonic, time

from .request import Request
from .sampler import Samples, take_stacks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .pytorch import PyTorch
    from .sampler import Stacks
    from .tracing import Trace

POLL_S = 0.2
SAMPLE_S = 0.01

_signal = __import__("_signal")


class Watcher:
    def __init__(self, captures: str) -> None:
        self.captures = captures
        self.pytorch: PyTorch | None = None

    def start(self) -> None:
        """Also in the child of a fork, which has no thread and answers for itself."""
        self.main = get_ident()
        if self.pytorch:
            self.pytorch.forked()
        self.seen: set[str] = set()
        self.answers: list[Answer] = []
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
        if self.pytorch:
            self.pytorch.exiting()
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
            if not self.answers or monotonic() - polled >= POLL_S:
                self.answers = [answer for answer in self.answers if answer.goes_on()]
                self.take_requests()
                polled = monotonic()
            curious = any(answer.needs_stacks() for answer in self.answers)
            stopping = self.wanted.acquire(timeout=SAMPLE_S if curious else POLL_S)
            if self.answers and not stopping:
                stacks = take_stacks() if curious else {}
                for answer in self.answers:
                    answer.advance(stacks, self.pytorch)
        for answer in self.answers:
            answer.close()

    def take_requests(self) -> None:
        for name in self.unseen():
            folder = f"{self.captures}/{name}"
            try:
                with open(f"{folder}/request", "rb") as file:
                    text = file.read(999)
                self.seen.add(name)
                self.answers.append(Answer(folder, Request(text.decode()), self.main))
            except (OSError, KeyError, ValueError):
                continue

    def unseen(self) -> set[str]:
        try:
            return set(listdir(self.captures)) - self.seen
        except OSError:
            return set()


class Answer:
    """What one process records for one request: samples, and if it can a PyTorch trace."""

    def __init__(self, folder: str, request: Request, main: int) -> None:
        self.folder, self.request, self.main = folder, request, main
        self.stem = f"{folder}/{getpid()}-{int(time() * 1e6)}"
        open(f"{self.stem}.busy", "wb").close()
        self.samples = Samples(f"{self.stem}.samples", request, main)
        self.trace: Trace | None = None
        self.advanced = False

    def needs_stacks(self) -> bool:
        return not self.samples.over or bool(self.trace and self.trace.needs_stacks())

    def advance(self, stacks: Stacks, pytorch: PyTorch | None) -> None:
        self.advanced = True
        if pytorch and self.request.trace and not self.trace:
            self.trace = pytorch.new_trace(self.stem, self.request)
        if self.trace:
            self.trace.watch(stacks.get(self.main, []))
            if self.trace.has_steps():  # Samples would only disturb the better record.
                self.samples.over = True
        self.samples.add(stacks)

    def goes_on(self) -> bool:
        stopped = self.has("stop") or not self.has("request")
        if stopped and self.trace:
            self.trace.stop()
        if stopped or self.has("traced"):
            self.samples.over = True
            if self.trace:
                self.trace.forgo_the_clock()
        self.samples.flush()
        awaits_torch = self.request.trace and (self.request.whole_run or not self.advanced)
        tracing = not self.trace.is_over() if self.trace else awaits_torch and not stopped
        if tracing or not self.samples.over:
            return True
        self.close()
        return False

    def has(self, name: str) -> bool:
        return access(f"{self.folder}/{name}", F_OK)

    def close(self) -> None:
        self.samples.flush()
        notes = self.trace.notes if self.trace else []
        try:
            with open(f"{self.stem}.busy", "wb") as file:
                file.write("".join(f"{note}\n" for note in notes).encode(errors="replace"))
            rename(f"{self.stem}.busy", f"{self.stem}.done")
        except OSError:
            return
