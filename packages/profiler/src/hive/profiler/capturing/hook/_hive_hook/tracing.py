"""When one PyTorch trace begins and ends.

A training job is traced in whole steps, after one step in which the profiler warms up. Any other is
traced by the clock. The watcher's thread only looks on, and asks the main thread to act.
"""
# ruff: noqa: PTH120, PTH123

from __future__ import annotations

import os
from _thread import allocate_lock
from time import monotonic

from .kineto import Kineto

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .pytorch import PyTorch
    from .request import Request
    from .sampler import Function

MAX_GROWTH_BYTES = 1024**3
STEP_PATIENCE_S = 5.0
STEPLESS_RUN_S = 5.0
# A data loader's new worker cannot be told from its parent at once.
_SETTLE_S = 0.2
_FOREVER = float("inf")


class Trace:
    def __init__(self, pytorch: PyTorch, stem: str, request: Request) -> None:
        self.pytorch, self.stem, self.request = pytorch, stem, request
        self.notes: list[str] = []
        self.lock = allocate_lock()
        self.kineto: Kineto | None = None
        self.made = monotonic()
        self.since = 0.0
        self.steps = 0
        self.by_steps = self.clock_spent = self.due = self.stopped = self.over = False

    def is_over(self) -> bool:
        return self.over

    def has_steps(self) -> bool:
        return self.steps > 0

    def needs_stacks(self) -> bool:
        return not (self.over or self.kineto or self.clock_spent or self.pytorch.steps)

    def stop(self, why: str = "") -> None:
        if why and not self.stopped:
            self.note(why)
        self.stopped = True

    def forgo_the_clock(self) -> None:
        self.clock_spent = True

    def note(self, text: str) -> None:
        self.notes.append("warning\t" + " ".join(text.split()))

    # On the watcher's thread.

    def watch(self, stack: list[Function]) -> None:
        if self.over or not self.lock.acquire(blocking=False):
            return
        try:
            if self.kineto:
                self.due = self.must_end(self.kineto)
            elif self.is_hopeless():
                self.over = True
            else:
                self.due = self.may_go_by_the_clock(stack)
        except Exception:  # noqa: BLE001 - the main thread must still be sent to stop the profiler
            self.due = self.stopped = True
        finally:
            self.lock.release()
        if self.due and not self.over:
            self.pytorch.between_ops.send()

    def must_end(self, kineto: Kineto) -> bool:
        if kineto.growth() > MAX_GROWTH_BYTES:
            self.stop("The process grew by 1 GiB while it was traced, so the trace ends early.")
        if self.by_steps:
            timed = self.request.steps == _FOREVER
            stalled = monotonic() > self.pytorch.stepped_at + self.patience()
            return self.stopped or (timed and stalled and self.is_time_up())
        return self.stopped or self.is_time_up()

    def is_time_up(self) -> bool:
        unbounded = self.request.duration == _FOREVER and not self.by_steps
        return monotonic() >= self.since + (STEPLESS_RUN_S if unbounded else self.request.duration)

    def patience(self) -> float:
        return max(STEP_PATIENCE_S, 3 * self.pytorch.step_s)

    def is_hopeless(self) -> bool:
        request = self.request
        if self.stopped or self.pytorch.loads_data():
            return True
        if request.whole_run:
            return False
        if request.steps != _FOREVER:
            return not self.pytorch.trains()
        return monotonic() > self.clock_start() + request.duration

    def clock_start(self) -> float:
        start = max(self.request.start, self.made + _SETTLE_S)
        return start + self.patience() if self.pytorch.trains() else start

    def may_go_by_the_clock(self, stack: list[Function]) -> bool:
        files = [file for _, file, _ in stack]
        if self.clock_spent or any("/torch/distributed/elastic/agent/" in file for file in files):
            return False
        if self.request.whole_run:
            runs_a_model = any(
                name.endswith("_call_impl") and "/torch/" in file for name, file, _ in stack
            )
            return (self.due or runs_a_model) and not self.pytorch.trains()
        return self.request.steps == _FOREVER and monotonic() >= self.clock_start()

    # On the main thread.

    def attempt(self, work: Callable[[Trace], None]) -> None:
        with self.lock:
            try:
                if not self.over:
                    work(self)
            except Exception as error:  # noqa: BLE001 - the job goes on, and the client is told
                self.note(f"PyTorch's profiler failed: {error!r}")
                self.abandon()
            except BaseException:
                self.abandon()
                raise

    def end_step(self) -> None:
        if self.stopped or (self.kineto and not self.by_steps):
            if self.stopped or self.request.whole_run:
                self.finish()
        elif self.kineto:
            self.next_step(self.kineto)
        elif monotonic() >= self.request.start and self.pytorch.steps >= self.request.skip - 1:
            self.by_steps = True
            self.prepare()

    def next_step(self, kineto: Kineto) -> None:
        if kineto.recording:
            kineto.end_step()
            self.steps += 1
        else:
            kineto.start()
            self.since = monotonic()
        if self.steps and (self.steps >= self.request.steps or self.is_time_up()):
            self.finish()
        else:
            kineto.begin_step(self.pytorch.steps)

    def serve(self) -> None:
        if self.stopped or (self.due and self.kineto):
            self.finish()
        elif self.due:
            self.clock_spent = True
            if kineto := self.prepare():
                kineto.start()

    def prepare(self) -> Kineto | None:
        self.due = False
        if self.pytorch.job_profiles or self.pytorch.holder:
            user = "another capture" if self.pytorch.holder else "the job itself"
            self.notes.append(f"busy\tPyTorch's profiler is in use by {user}.")
            self.over = True
            return None
        self.pytorch.holder = self
        self.kineto = Kineto(self.pytorch.torch, memory=self.request.memory)
        self.since = monotonic()
        return self.kineto

    def finish(self) -> None:
        kineto = self.kineto
        if kineto:
            worth_keeping = kineto.recording
            if kineto.step:
                self.notes.append(f"unfinished\t{kineto.step.name}")
            kineto.stop()
            if worth_keeping:
                kineto.save(f"{self.stem}.trace")
            self.release()
        if self.steps:
            open(f"{os.path.dirname(self.stem)}/traced", "wb").close()
        # A program may run its model before it trains it, and then its steps are the better trace.
        self.over = self.stopped or self.by_steps or not self.request.whole_run

    def abandon(self) -> None:
        try:
            if self.kineto:
                self.kineto.stop()
        except Exception as error:  # noqa: BLE001 - as in `attempt`
            self.note(f"PyTorch's profiler did not stop: {error!r}")
        self.release()
        self.over = True

    def release(self) -> None:
        self.kineto, self.due = None, False
        if self.pytorch.holder is self:
            self.pytorch.holder = None
