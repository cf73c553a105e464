"""One session of `torch.profiler`, on the main thread."""
# ruff: noqa: PTH104, PTH123

from __future__ import annotations

import gc
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class KinetoSession:
    """A profiler that is prepared at once, and then started, stopped and saved."""

    def __init__(self, torch: Any, *, memory: bool) -> None:
        self.torch = torch
        self.step: Any = None
        self.recording = self.stopped = False
        self.profile = torch.profiler.profile(activities=_activities(torch), profile_memory=memory)
        self.profile.prepare_trace()
        self.resident = _resident_bytes()

    def growth(self) -> int:
        """Return the bytes by which the process has grown in this session."""
        return _resident_bytes() - self.resident

    def start(self) -> None:
        """Start recording, and add the rank if PyTorch does not know it."""
        self.profile.start_trace()
        self.recording = True
        distributed = self.torch.distributed
        if not (distributed.is_available() and distributed.is_initialized()):
            rank = os.environ.get("RANK") or os.environ.get("HIVE_RANK", "")
            if rank.isdecimal():
                self.profile.add_metadata_json("distributedInfo", f'{{"rank": {int(rank)}}}')

    def begin_step(self, number: int) -> None:
        """Open the span that marks a step."""
        self.step = self.torch.profiler.record_function(f"ProfilerStep#{number}")
        self.step.__enter__()

    def end_step(self) -> None:
        """Close the current step's span."""
        step, self.step = self.step, None
        step.__exit__(None, None, None)

    def stop(self) -> None:
        """Stop the profiler, unless it is already stopped."""
        if self.stopped:
            return
        self.stopped = True
        try:
            if not self.recording:  # A session that was only prepared cannot be stopped.
                self.profile.start_trace()
            self._close_spans()
        finally:
            self.profile.stop_trace()

    def _close_spans(self) -> None:
        """End open spans, which would write to freed memory if they ended in a later session."""
        kind = self.torch.profiler.record_function
        for span in gc.get_referrers(kind):
            if type(span) is kind and getattr(span, "record", None) is not None:
                self.torch.ops.profiler._record_function_exit._RecordFunction(span.record)

    def save(self, path: str) -> None:
        """Write the trace file atomically."""
        self.profile.export_chrome_trace(f"{path}-draft")
        os.rename(f"{path}-draft", path)


def _activities(torch: Any) -> list[Any]:
    """Only devices that are in use, since tracing any other would take memory on it."""
    kinds = torch.profiler.ProfilerActivity
    devices = (name for name in ("cuda", "xpu") if hasattr(torch, name))
    used = [getattr(kinds, n.upper()) for n in devices if getattr(torch, n).is_initialized()]
    return [kinds.CPU, *used]


def _resident_bytes() -> int:
    try:
        with open("/proc/self/statm", "rb") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        return 0
