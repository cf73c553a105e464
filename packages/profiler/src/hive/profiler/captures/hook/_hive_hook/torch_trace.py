"""Decides when one PyTorch trace begins and ends.

A training job is traced in whole steps, after one step in which the profiler warms up. Any other
job gets a timed trace. The watcher's thread only observes, and asks the main thread to act.
"""
# ruff: noqa: PTH120, PTH123

from __future__ import annotations

import os
from _thread import allocate_lock
from time import monotonic

from .kineto import KinetoSession

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .request import Request
    from .sampler import Function
    from .torch_tracker import TorchTracker

MAX_GROWTH_BYTES = 1024**3
STEP_TIMEOUT_S = 5.0
STEPLESS_RUN_S = 5.0
# A data loader's new worker cannot be told from its parent at once.
_SETTLE_S = 0.2
_FOREVER = float("inf")


class TorchTrace:
    """The state of one requested trace."""

    def __init__(self, pytorch: TorchTracker, stem: str, request: Request) -> None:
        self.pytorch, self.stem, self.request = pytorch, stem, request
        self.notes: list[str] = []
        self.lock = allocate_lock()
        self.kineto: KinetoSession | None = None
        self.created_at = monotonic()
        self.started_at = 0.0
        self.steps = 0
        self.by_steps = self.timed_disabled = self.due = self.stopped = self.over = False

    def is_over(self) -> bool:
        """Return whether the trace has finished or was given up."""
        return self.over

    def has_steps(self) -> bool:
        """Return whether a whole step has been recorded."""
        return self.steps > 0

    def needs_stacks(self) -> bool:
        """Return whether stacks are needed to tell when to start a timed trace."""
        return not (self.over or self.kineto or self.timed_disabled or self.pytorch.steps)

    def stop(self, reason: str = "") -> None:
        """Ask for the trace to end, with an optional warning for the client."""
        if reason and not self.stopped:
            self._warn(reason)
        self.stopped = True

    def disable_timed(self) -> None:
        """Allow only tracing by steps from here on."""
        self.timed_disabled = True

    def _warn(self, text: str) -> None:
        self.notes.append("warning\t" + " ".join(text.split()))

    # On the watcher's thread.

    def watch(self, stack: list[Function]) -> None:
        """Alert the main thread if the profiler is due to start or stop."""
        if self.over or not self.lock.acquire(blocking=False):
            return
        try:
            if self.kineto:
                self.due = self._must_end(self.kineto)
            elif self._can_never_start():
                self.over = True
            else:
                self.due = self._may_start_timed(stack)
        except Exception:  # noqa: BLE001 - the main thread must still be sent to stop the profiler
            self.due = self.stopped = True
        finally:
            self.lock.release()
        if self.due and not self.over:
            self.pytorch.between_ops.send()

    def _must_end(self, kineto: KinetoSession) -> bool:
        if kineto.growth() > MAX_GROWTH_BYTES:
            self.stop("The process grew by 1 GiB while it was traced, so the trace ends early.")
        if self.by_steps:
            timed = self.request.steps == _FOREVER
            stalled = monotonic() > self.pytorch.stepped_at + self._step_timeout()
            return self.stopped or (timed and stalled and self._is_time_up())
        return self.stopped or self._is_time_up()

    def _is_time_up(self) -> bool:
        unbounded = self.request.duration == _FOREVER and not self.by_steps
        return monotonic() >= self.started_at + (
            STEPLESS_RUN_S if unbounded else self.request.duration
        )

    def _step_timeout(self) -> float:
        return max(STEP_TIMEOUT_S, 3 * self.pytorch.step_s)

    def _can_never_start(self) -> bool:
        request = self.request
        if self.stopped or self.pytorch.is_loader_worker():
            return True
        if request.whole_run:
            return False
        if request.steps != _FOREVER:
            return not self.pytorch.is_training()
        return monotonic() > self._timed_start() + request.duration

    def _timed_start(self) -> float:
        start = max(self.request.start, self.created_at + _SETTLE_S)
        return start + self._step_timeout() if self.pytorch.is_training() else start

    def _may_start_timed(self, stack: list[Function]) -> bool:
        files = [file for _, file, _ in stack]
        if self.timed_disabled or any(
            "/torch/distributed/elastic/agent/" in file for file in files
        ):
            return False
        if self.request.whole_run:
            runs_a_model = any(
                name.endswith("_call_impl") and "/torch/" in file for name, file, _ in stack
            )
            return (self.due or runs_a_model) and not self.pytorch.is_training()
        return self.request.steps == _FOREVER and monotonic() >= self._timed_start()

    # On the main thread.

    def attempt(self, work: Callable[[TorchTrace], None]) -> None:
        """Call `work`, and abandon the trace instead of failing the job if it raises."""
        with self.lock:
            try:
                if not self.over:
                    work(self)
            except Exception as error:  # noqa: BLE001 - the job goes on, and the client is told
                self._warn(f"PyTorch's profiler failed: {error!r}")
                self._abandon()
            except BaseException:
                self._abandon()
                raise

    def end_step(self) -> None:
        """Prepare, start, advance or finish the trace at the end of a step."""
        if self.stopped or (self.kineto and not self.by_steps):
            if self.stopped or self.request.whole_run:
                self._finish()
        elif self.kineto:
            self._next_step(self.kineto)
        elif monotonic() >= self.request.start and self.pytorch.steps >= self.request.skip - 1:
            self.by_steps = True
            self._prepare()

    def _next_step(self, kineto: KinetoSession) -> None:
        if kineto.recording:
            kineto.end_step()
            self.steps += 1
        else:
            kineto.start()
            self.started_at = monotonic()
        if self.steps and (self.steps >= self.request.steps or self._is_time_up()):
            self._finish()
        else:
            kineto.begin_step(self.pytorch.steps)

    def start_or_stop(self) -> None:
        """Finish the trace, or start a timed one, if that is due."""
        if self.stopped or (self.due and self.kineto):
            self._finish()
        elif self.due:
            self.timed_disabled = True
            if kineto := self._prepare():
                kineto.start()

    def _prepare(self) -> KinetoSession | None:
        self.due = False
        if self.pytorch.job_is_profiling or self.pytorch.profiler_owner:
            user = "another capture" if self.pytorch.profiler_owner else "the job itself"
            self.notes.append(f"busy\tPyTorch's profiler is in use by {user}.")
            self.over = True
            return None
        self.pytorch.profiler_owner = self
        self.kineto = KinetoSession(self.pytorch.torch, memory=self.request.memory)
        self.started_at = monotonic()
        return self.kineto

    def _finish(self) -> None:
        kineto = self.kineto
        if kineto:
            worth_keeping = kineto.recording
            if kineto.step:
                self.notes.append(f"unfinished\t{kineto.step.name}")
            kineto.stop()
            if worth_keeping:
                kineto.save(f"{self.stem}.trace")
            self._release()
        if self.steps:
            open(f"{os.path.dirname(self.stem)}/traced", "wb").close()
        # A program may run its model before it trains it, and then its steps are the better trace.
        self.over = self.stopped or self.by_steps or not self.request.whole_run

    def _abandon(self) -> None:
        try:
            if self.kineto:
                self.kineto.stop()
        except Exception as error:  # noqa: BLE001 - as in `attempt`
            self._warn(f"PyTorch's profiler did not stop: {error!r}")
        self._release()
        self.over = True

    def _release(self) -> None:
        self.kineto, self.due = None, False
        if self.pytorch.profiler_owner is self:
            self.pytorch.profiler_owner = None
