"""Follows a PyTorch process: counts its steps, and knows when its profiler may be touched."""

from __future__ import annotations

import sys
from _thread import get_ident
from functools import wraps
from time import monotonic, sleep

from .pending_call import PendingCall
from .sampler import stack_of
from .torch_trace import TorchTrace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .request import Request

_MID_OP = ("/torch/autograd/function.py", "/torch/autograd/profiler.py", "/torch/_ops.py")
_IMPORTING = "<frozen importlib._bootstrap>"
_HANDOVER_S = 10


class TorchTracker:
    """Runs the traces of one process on its main thread, at safe points."""

    def __init__(self, torch: Any, main: int) -> None:
        self.torch, self.main = torch, main
        self.is_compiling = torch.compiler.is_compiling
        self.set_eval_frame = torch._C._dynamo.eval_frame.set_eval_frame
        self.traces: list[TorchTrace] = []
        self.orphans: list[TorchTrace] = []
        self.profiler_owner: TorchTrace | None = None
        self.job_is_profiling = self.in_callback = self.inherited = False
        self._reset_steps()
        self.after_step = PendingCall(lambda: self._run_on_traces(self._end_step))
        self.between_ops = PendingCall(lambda: self._run_on_traces(self._start_or_stop))
        self._yield_to_job_profiler(torch.autograd.profiler)
        # Never removed: adding or removing a hook while the job iterates over them would raise.
        optimizers = sys.modules["torch.optim.optimizer"]
        optimizers.register_optimizer_step_post_hook(self._on_step)

    def _reset_steps(self) -> None:
        self.steps, self.stepped_at, self.step_s = 0, 0.0, 0.0
        self.steps_elsewhere = False
        self.leader = 0
        self.followers: set[int] = set()

    def _on_step(self, optimizer: object, _args: object, kwargs: dict[str, object]) -> None:
        if self.is_compiling():  # So torch.compile finds nothing here to break its graph.
            return
        if get_ident() != self.main:
            self.steps_elsewhere = True
        elif self._ends_step(id(optimizer)):
            now = monotonic()
            self.step_s = now - self.stepped_at if self.steps else 0.0
            self.steps, self.stepped_at = self.steps + 1, now
            if self.traces and self._unfinished():
                # We are inside the span `Optimizer.step`, which a step's mark must not cut in two.
                # This dict is that call's own, so the token is dropped just as it returns.
                kwargs["_hive"] = self.after_step.Token()

    def _ends_step(self, optimizer: int) -> bool:
        """Return whether this optimizer's update marks the end of a step.

        Of several optimizers, only one does. Another takes over if that one is no longer used.
        """
        if self.steps and optimizer != self.leader and optimizer not in self.followers:
            self.followers.add(optimizer)
            return False
        self.leader = optimizer
        self.followers.clear()
        return True

    def is_training(self) -> bool:
        """Return whether steps are expected. PyTorch marks each optimizer class that is used."""
        if self.steps or self.steps_elsewhere or self.inherited:
            return bool(self.steps)
        classes = [self.torch.optim.Optimizer]
        for kind in classes:
            classes.extend(kind.__subclasses__())
        return any(hasattr(kind.step, "hooked") for kind in classes)

    def is_loader_worker(self) -> bool:
        """Return whether this process is a DataLoader's worker."""
        return self.torch.utils.data.get_worker_info() is not None

    def new_trace(self, stem: str, request: Request) -> TorchTrace:
        """Add a trace for a request."""
        trace = TorchTrace(self, stem, request)
        self.traces = [*self._unfinished(), trace]
        return trace

    def _unfinished(self) -> list[TorchTrace]:
        return [trace for trace in self.traces if not trace.is_over()]

    def _run_on_traces(self, work: Callable[[TorchTrace], None]) -> None:
        """Call `work` for each trace, on the main thread in the middle of the job's code."""
        if self.in_callback or self.is_compiling() or get_ident() != self.main:
            return
        compiler = self.set_eval_frame(None)
        self.in_callback = True
        try:
            for trace in self._unfinished():
                trace.attempt(work)
        finally:
            self.in_callback = False
            self.set_eval_frame(compiler)

    def _end_step(self, trace: TorchTrace) -> None:
        if self._is_safe_point():
            trace.end_step()

    def _start_or_stop(self, trace: TorchTrace) -> None:
        files = [file for _, file, _ in stack_of(sys._getframe())]
        # Starting the profiler imports many modules, which is unsafe while the job is importing.
        if _IMPORTING in files and not trace.kineto:
            return
        if not any(file.endswith(_MID_OP) for file in files) and self._is_safe_point():
            trace.start_or_stop()

    def _is_safe_point(self) -> bool:
        """Return False during a backward pass or the capture of a CUDA graph."""
        cuda = self.torch.cuda
        capturing = cuda.is_initialized() and cuda.is_current_stream_capturing()
        return self.torch._C._current_graph_task_id() == -1 and not capturing

    def _yield_to_job_profiler(self, profiler: Any) -> None:
        """End our trace when the job starts a profiler, since a process can have only one."""

        def wrapped(function: Callable[..., Any], *, profiles: bool) -> Callable[..., Any]:
            @wraps(function)
            def call(*args: Any, **kwargs: Any) -> Any:
                if not (self.in_callback and get_ident() == self.main):
                    self.job_is_profiling = profiles
                    self._hand_over()
                return function(*args, **kwargs)

            return call

        profiler._prepare_profiler = wrapped(profiler._prepare_profiler, profiles=True)
        profiler._enable_profiler = wrapped(profiler._enable_profiler, profiles=True)
        profiler._disable_profiler = wrapped(profiler._disable_profiler, profiles=False)

    def _hand_over(self) -> None:
        if not (trace := self.profiler_owner):
            return
        trace.stop("The job started its own profiler, so the trace ends early.")
        self._run_on_traces(TorchTrace.start_or_stop)
        deadline = monotonic() + _HANDOVER_S
        while self.profiler_owner and get_ident() != self.main and monotonic() < deadline:
            sleep(0.01)

    def on_exit(self) -> None:
        """Stop and save every trace."""
        for trace in self.traces:
            trace.stop()
        self._run_on_traces(TorchTrace.start_or_stop)

    def after_fork(self) -> None:
        """Forget the parent's traces and steps in a forked child."""
        if self.profiler_owner:
            # The child has a copy of our profiler, which would fill its memory for good.
            self.torch.autograd._enable_record_function(False)
            self.job_is_profiling = True
        self.main, self.inherited = get_ident(), True
        self.orphans += self.traces  # Never dropped, since Kineto's clean-up is the parent's.
        self.traces, self.profiler_owner = [], None
        self._reset_steps()
