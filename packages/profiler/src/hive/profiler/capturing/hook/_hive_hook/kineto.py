"""One session of `torch.profiler`, on the main thread."""
# ruff: noqa: PTH104, PTH123

from __future__ import annotations

import gc
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Kineto:
    def __init__(self, torch: Any, *, memory: bool) -> None:
        self.torch = torch
        self.step: Any = None
        self.recording = self.stopped = False
        self.profile = torch.profiler.profile(activities=_activities(torch), profile_memory=memory)
        self.profile.prepare_trace()
        self.resident = _resident_bytes()

    def growth(self) -> int:
        return _resident_bytes() - self.resident

    def start(self) -> None:
        self.profile.start_trace()
        self.recording = True
        distributed = self.torch.distributed
        if not (distributed.is_available() and distributed.is_initialized()):
            rank = os.environ.get("RANK") or os.environ.get("HIVE_RANK", "")
            if rank.isdecimal():
                self.profile.add_metadata_json("distributedInfo", f'{{"rank": {int(rank)}}}')

    def begin_step(self, number: int) -> None:
        self.step = self.torch.profiler.record_function(f"ProfilerStep#{number}")
        self.step.__enter__()

    def end_step(self) -> None:
        step, self.step = self.step, None
        step.__exit__(None, None, None)

    def stop(self) -> None:
        if self.stopped:
            return
        self.stopped = True
        try:
            if not self.recording:  # A session that was only prepared cannot be stopped.
                self.profile.start_trace()
            self.close_spans()
        finally:
            self.profile.stop_trace()

    def close_spans(self) -> None:
        """A span of this session that ended during a later one would write to freed memory."""
        kind = self.torch.profiler.record_function
        for span in gc.get_referrers(kind):
            if type(span) is kind and getattr(span, "record", None) is not None:
                self.torch.ops.profiler._record_function_exit._RecordFunction(span.record)

    def save(self, path: str) -> None:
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
