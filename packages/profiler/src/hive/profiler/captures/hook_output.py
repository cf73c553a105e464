"""Converts the files that the hook wrote on one rank into trace files."""

import gzip
from collections.abc import Iterator
from pathlib import Path

from hive.core import HiveError, Target, atomic_write
from hive.profiler.captures import samples
from hive.profiler.captures.errors import BusyError, InterruptedCaptureError, NoAnswerError
from hive.profiler.captures.options import CaptureOptions
from hive.profiler.captures.session import CaptureSession
from hive.profiler.captures.sources import rank_name

_CHUNK_BYTES = 4 * 1024**2
_WHY_NO_OPS = {
    b"/jax/_src/": "For JAX's ops, call jax.profiler.start_server(9012) in the job, "
    "and capture the run while it goes on.",
    b"/torch/": "PyTorch could not be traced: it was starting, waiting, "
    "or computing off its main thread.",
}


def save_hook_output(session: CaptureSession, target: Target, folder: Path) -> None:
    """Save a rank's PyTorch traces if any holds an op, and otherwise its stack samples."""
    stem = f"{target.node.name}.{target.run}.{target.rank}"
    status_files = sorted(folder.glob("*.done"))
    busy = {text for status_file in status_files for text in _notes(status_file, "busy")}
    warnings = {text for status_file in status_files for text in _notes(status_file, "warning")}
    if traces := [trace for trace in folder.glob("*.trace") if _contains(trace, b'"cpu_op"')]:
        for trace in traces:
            pid = trace.name.partition("-")[0]
            file = session.trace_path(f"{stem}.{pid}", ".pt.trace.json.gz")
            _compress_trace(trace, file)
            session.files[file] = f"pid:{pid}@{target.node.name}"
            session.nodes[file] = target.node
        warnings |= {f"One of its processes was not traced. {text}" for text in busy}
    elif logs := sorted(folder.glob("*.samples")):
        file = session.trace_path(stem, ".trace.json.gz")
        samples.convert_sample_logs(logs, file, rank=target.rank or 0)
        session.files[file] = rank_name(target)
        reasons = busy | warnings or _why_only_samples(session.options, logs)
        warnings = {f"Only stacks were sampled. {reason}" for reason in reasons}
    else:
        raise _no_trace_error(session, rank_name(target), busy, warnings)
    session.warnings += (f"{rank_name(target)}: {text}" for text in sorted(warnings))


def _notes(status_file: Path, kind: str) -> list[str]:
    lines = status_file.read_text("utf-8", "replace").splitlines() if status_file.exists() else []
    return [line.removeprefix(f"{kind}\t") for line in lines if line.startswith(f"{kind}\t")]


def _chunks(trace: Path) -> Iterator[bytes]:
    with trace.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk + file.readline()


def _contains(file: Path, text: bytes) -> bool:
    return any(text in chunk for chunk in _chunks(file))


def _compress_trace(trace: Path, file: Path) -> None:
    """Gzip a trace, renaming an unfinished step so that it does not count as a fast one."""
    unfinished = [f'"{name}"'.encode() for name in _notes(trace.with_suffix(".done"), "unfinished")]
    with atomic_write(file) as draft, gzip.open(draft, "wb", compresslevel=3) as out:
        for chunk in _chunks(trace):
            out.write(chunk.replace(unfinished[0], b'"(unfinished step)"') if unfinished else chunk)


def _why_only_samples(options: CaptureOptions, logs: list[Path]) -> set[str]:
    if options.steps:
        return {"PyTorch took too few steps."}
    if not options.stacks:
        for framework, reason in _WHY_NO_OPS.items():
            if any(_contains(log, framework) for log in logs):
                return {reason}
    return set()


def _no_trace_error(
    session: CaptureSession, rank: str, busy: set[str], warnings: set[str]
) -> HiveError:
    if busy:
        remedy = "Try again later, or sample it with --stacks."
        return BusyError(f"{rank} is busy. {' '.join(sorted(busy))}", remedy=remedy)
    if warnings:
        return HiveError(f"{rank} gave no trace. {' '.join(sorted(warnings))}")
    if session.stopping.is_set():
        return InterruptedCaptureError(rank)
    if session.options.steps:
        return NoAnswerError(
            f"No step was traced in {rank}.",
            remedy="Steps are those of a torch.optim optimizer on the main thread. "
            "For any other job, give --duration.",
        )
    return NoAnswerError(
        f"No Python process was sampled in {rank}.",
        remedy="The hook needs Python 3.8 or later, without -E, -I or -S.",
    )
