"""Follows a PyTorch process: counts its steps, and knows when its profiler may be touched."""

from __future__ import annotations

import sys
from _thread import get_ident
from functools import wraps
from time import monotonic, sleep

from .errands import Errand
from .sampler import stack_of
from .tracing import Trace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .request import Request

_MID_OP = ("/torch/autograd/function.py", "/torch/autograd/profiler.py", "/torch/_ops.py")
_IMPORTING = "<frozen importlib._bootstrap>"
_HANDOVER_S = 10


class PyTorch:
    def __init__(self, torch: Any, main: int) -> None:
        self.torch, self.main = torch, main
        self.is_compiling = torch.compiler.is_compiling
        self.set_eval_frame = torch._C._dynamo.eval_frame.set_eval_frame
        self.traces: list[Trace] = []
        self.orphans: list[Trace] = []
        self.holder: Trace | None = None
        self.job_profiles = self.visiting = self.inherited = False
        self.forget_steps()
        self.after_step = Errand(lambda: self.visit(self.end_step))
        self.between_ops = Errand(lambda: self.visit(self.serve))
        self.give_way_to_the_job(torch.autograd.profiler)
        # For good: adding or removing a hook while the job goes through them would raise in it.
        optimizers = sys.modules["torch.optim.optimizer"]
        optimizers.register_optimizer_step_post_hook(self.stepped)

    def forget_steps(self) -> None:
        self.steps, self.stepped_at, self.step_s = 0, 0.0, 0.0
        self.steps_elsewhere = False
        self.leader = 0
        self.followers: set[int] = set()

    def stepped(self, optimizer: object, _args: object, kwargs: dict[str, object]) -> None:
        if self.is_compiling():  # So torch.compile finds nothing here to break its graph.
            return
        if get_ident() != self.main:
            self.steps_elsewhere = True
        elif self.leads(id(optimizer)):
            now = monotonic()
            self.step_s = now - self.stepped_at if self.steps else 0.0
            self.steps, self.stepped_at = self.steps + 1, now
            if self.traces and self.unfinished():
                # We are inside the span `Optimizer.step`, which a step's mark must not cut in two.
                # This dict is that call's own, so the token is dropped just as it returns.
                kwargs["_hive"] = self.after_step.Token()

    def leads(self, optimizer: int) -> bool:
        """Of several optimizers, one ends each step. Another takes over if that one falls still."""
        if self.steps and optimizer != self.leader and optimizer not in self.followers:
            self.followers.add(optimizer)
            return False
        self.leader = optimizer
        self.followers.clear()
        return True

    def trains(self) -> bool:
        """Whether steps are to be expected. PyTorch marks each class of optimizer that is used."""
        if self.steps or self.steps_elsewhere or self.inherited:
            return bool(self.steps)
        classes = [self.torch.optim.Optimizer]
        for kind in classes:
            classes.extend(kind.__subclasses__())
        return any(hasattr(kind.step, "hooked") for kind in classes)

    def loads_data(self) -> bool:
        return self.torch.utils.data.get_worker_info() is not None

    def new_trace(self, stem: str, request: Request) -> Trace:
        trace = Trace(self, stem, request)
        self.traces = [*self.unfinished(), trace]
        return trace

    def unfinished(self) -> list[Trace]:
        return [trace for trace in self.traces if not trace.is_over()]

    def visit(self, work: Callable[[Trace], None]) -> None:
        """Do the work for each trace. This is the main thread, in the middle of the job's code."""
        if self.visiting or self.is_compiling() or get_ident() != self.main:
            return
        compiler = self.set_eval_frame(None)
        self.visiting = True
        try:
            for trace in self.unfinished():
                trace.attempt(work)
        finally:
            self.visiting = False
            self.set_eval_frame(compiler)

    def end_step(self, trace: Trace) -> None:
        if self.is_at_rest():
            trace.end_step()

    def serve(self, trace: Trace) -> None:
        files = [file for _, file, _ in stack_of(sys._getframe())]
        # Starting the profiler imports much, which must not meet the job's half-imported modules.
        if _IMPORTING in files and not trace.kineto:
            return
        if not any(file.endswith(_MID_OP) for file in files) and self.is_at_rest():
            trace.serve()

    def is_at_rest(self) -> bool:
        """Neither in a backward pass nor in the capture of a CUDA graph."""
        cuda = self.torch.cuda
        capturing = cuda.is_initialized() and cuda.is_current_stream_capturing()
        return self.torch._C._current_graph_task_id() == -1 and not capturing

    def give_way_to_the_job(self, profiler: Any) -> None:
        """A process has one profiler, and starting a second raises."""

        def noting(function: Callable[..., Any], *, profiles: bool) -> Callable[..., Any]:
            @wraps(function)
            def call(*args: Any, **kwargs: Any) -> Any:
                if not (self.visiting and get_ident() == self.main):
                    self.job_profiles = profiles
                    self.hand_over()
                return function(*args, **kwargs)

            return call

        profiler._prepare_profiler = noting(profiler._prepare_profiler, profiles=True)
        profiler._enable_profiler = noting(profiler._enable_profiler, profiles=True)
        profiler._disable_profiler = noting(profiler._disable_profiler, profiles=False)

    def hand_over(self) -> None:
        if not (trace := self.holder):
            return
        trace.stop("The job started its own profiler, so the trace ends early.")
        self.visit(Trace.serve)
        deadline = monotonic() + _HANDOVER_S
        while self.holder and get_ident() != self.main and monotonic() < deadline:
            sleep(0.01)

    def exiting(self) -> None:
        for trace in self.traces:
            trace.stop()
        self.visit(Trace.serve)

    def forked(self) -> None:
        if self.holder:
            # The child has a copy of our profiler, which would fill its memory for good.
            self.torch.autograd._enable_record_function(False)
            self.job_profiles = True
        self.main, self.inherited = get_ident(), True
        self.orphans += self.traces  # Never dropped, since Kineto's clean-up is the parent's.
        self.traces, self.holder = [], None
        self.forget_steps()
