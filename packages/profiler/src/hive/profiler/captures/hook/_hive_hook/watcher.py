"""The one thread that the hook adds to a process."""
# ruff: noqa: PTH104, PTH123, PTH208

from __future__ import annotations

from _thread import allocate_lock, get_ident, start_new_thread
from builtins import open  # noqa: A004, UP029
from os import F_OK, access, getpid, listdir, rename
from time import monotonic, time

from .request import Request
from .sampler import SampleLog, take_stacks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .sampler import Stacks
    from .torch_trace import TorchTrace
    from .torch_tracker import TorchTracker

POLL_S = 0.2
SAMPLE_S = 0.01

_signal = __import__("_signal")


class Watcher:
    """Polls for requests, and drives a `Recording` for each."""

    def __init__(self, captures: str) -> None:
        self.captures = captures
        self.pytorch: TorchTracker | None = None

    def start(self) -> None:
        """Start the thread. A forked child calls this too, since it inherits no thread."""
        self.main = get_ident()
        if self.pytorch:
            self.pytorch.after_fork()
        self.seen: set[str] = set()
        self.recordings: list[Recording] = []
        self.keep_running, self.running = allocate_lock(), allocate_lock()
        self.keep_running.acquire()
        self.running.acquire()
        # The thread inherits this mask, so it never takes a signal that is meant for the job.
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        try:
            start_new_thread(self._run, ())
        except RuntimeError:
            self.running.release()
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)

    def stop(self) -> None:
        """Finish all recordings and end the thread."""
        if self.pytorch:
            self.pytorch.on_exit()
        if self.keep_running.locked():
            self.keep_running.release()
            self.running.acquire(timeout=1)

    def _run(self) -> None:
        try:
            self._watch()
        except BaseException:  # noqa: BLE001 - nothing of ours may reach the job's stderr
            return
        finally:
            self.running.release()

    def _watch(self) -> None:
        stopping, polled = False, -POLL_S
        while not stopping:
            if not self.recordings or monotonic() - polled >= POLL_S:
                self.recordings = [
                    recording for recording in self.recordings if recording.is_active()
                ]
                self._read_requests()
                polled = monotonic()
            sampling = any(recording.needs_stacks() for recording in self.recordings)
            stopping = self.keep_running.acquire(timeout=SAMPLE_S if sampling else POLL_S)
            if self.recordings and not stopping:
                stacks = take_stacks() if sampling else {}
                for recording in self.recordings:
                    recording.advance(stacks, self.pytorch)
        for recording in self.recordings:
            recording.close()

    def _read_requests(self) -> None:
        for name in self._new_captures():
            folder = f"{self.captures}/{name}"
            try:
                with open(f"{folder}/request", "rb") as file:
                    text = file.read(999)
                self.seen.add(name)
                self.recordings.append(Recording(folder, Request(text.decode()), self.main))
            except (OSError, KeyError, ValueError):
                continue

    def _new_captures(self) -> set[str]:
        try:
            return set(listdir(self.captures)) - self.seen
        except OSError:
            return set()


class Recording:
    """What one process records for one request: samples, and if it can a PyTorch trace."""

    def __init__(self, folder: str, request: Request, main: int) -> None:
        self.folder, self.request, self.main = folder, request, main
        self.stem = f"{folder}/{getpid()}-{int(time() * 1e6)}"
        open(f"{self.stem}.busy", "wb").close()
        self.samples = SampleLog(f"{self.stem}.samples", request, main)
        self.trace: TorchTrace | None = None
        self.advanced = False

    def needs_stacks(self) -> bool:
        """Return whether stacks must still be sampled."""
        return not self.samples.over or bool(self.trace and self.trace.needs_stacks())

    def advance(self, stacks: Stacks, pytorch: TorchTracker | None) -> None:
        """Log a sample, and check on the PyTorch trace."""
        self.advanced = True
        if pytorch and self.request.trace and not self.trace:
            self.trace = pytorch.new_trace(self.stem, self.request)
        if self.trace:
            self.trace.watch(stacks.get(self.main, []))
            if self.trace.has_steps():  # Samples would only disturb the better record.
                self.samples.over = True
        self.samples.add(stacks)

    def is_active(self) -> bool:
        """Return whether there is more to record, and close the recording if not."""
        stopped = self._has("stop") or not self._has("request")
        if stopped and self.trace:
            self.trace.stop()
        if stopped or self._has("traced"):
            self.samples.over = True
            if self.trace:
                self.trace.disable_timed()
        self.samples.flush()
        awaits_torch = self.request.trace and (self.request.whole_run or not self.advanced)
        tracing = not self.trace.is_over() if self.trace else awaits_torch and not stopped
        if tracing or not self.samples.over:
            return True
        self.close()
        return False

    def _has(self, name: str) -> bool:
        return access(f"{self.folder}/{name}", F_OK)

    def close(self) -> None:
        """Write the notes, and mark the recording as done."""
        self.samples.flush()
        notes = self.trace.notes if self.trace else []
        try:
            with open(f"{self.stem}.busy", "wb") as file:
                file.write("".join(f"{note}\n" for note in notes).encode(errors="replace"))
            rename(f"{self.stem}.busy", f"{self.stem}.done")
        except OSError:
            return
