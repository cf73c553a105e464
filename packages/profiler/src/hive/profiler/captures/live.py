"""`capture`, which records from sources that are already running."""

import asyncio
import os
from collections.abc import Awaitable, Sequence
from datetime import timedelta

from hive.core import InputError, Target, block
from hive.profiler.captures import hook_client, py_spy
from hive.profiler.captures.logdir import Capture, open_destination
from hive.profiler.captures.options import CaptureOptions, parse_optional_duration
from hive.profiler.captures.session import CaptureSession
from hive.profiler.captures.sources import Process, Server, Source, resolve, source_name


def capture(
    *sources: str,
    duration: str | timedelta | None = None,
    steps: int | None = None,
    logdir: str | os.PathLike[str] = "profiles",
    stacks: bool = False,
    memory: bool = False,
    attempts: int = 3,
) -> Capture:
    """Record a trace from each source, all at the same time.

    Ctrl-C ends the capture early and keeps the data. A second Ctrl-C abandons it.

    Args:
        *sources: What to record: a profiler server's `HOST:PORT`, a selector that names a run (such
            as `run:ID` or `job:7`), or a Python process as `pid:N` or `pid:N@NODE`.
        duration: How long to record, at most one hour. The default is 2 seconds.
        steps: The number of PyTorch steps to record instead of a duration.
        logdir: A folder or URL. The traces go to a new folder under its `plugins/profile`.
        stacks: Whether to sample a run's Python stacks, whatever its framework.
        memory: Whether to record PyTorch's allocations too.
        attempts: How many times to try each profiler server.

    Returns:
        The files that were written. Sources that gave no trace are listed in `missing`.

    Raises:
        InputError: A source or option is invalid, or `logdir` cannot be written.
        HiveError: No source gave a trace, or the traces could not be uploaded.
    """
    options = CaptureOptions(
        duration=parse_optional_duration(duration),
        steps=steps,
        stacks=stacks,
        memory=memory,
        attempts=attempts,
    )
    return capture_from(resolve(sources), options, logdir)


def capture_from(
    sources: Sequence[Source], options: CaptureOptions, logdir: str | os.PathLike[str]
) -> Capture:
    """Do what `capture` does, for sources and options that are already parsed."""
    for source in sources:
        _check(source, options)
    with open_destination(logdir) as destination:
        session = CaptureSession(options, destination.folder)
        record_until_interrupted(session, sources)
        return destination.finish(session)


def _check(source: Source, options: CaptureOptions) -> None:
    if options.steps and not isinstance(source, Target):
        raise InputError(
            f"Steps can be counted only in a run of PyTorch, and not at {source}.",
            remedy="Give a duration.",
        )
    if options.stacks and isinstance(source, Server):
        raise InputError(
            f"The profiler server at {source} does not sample stacks.",
            remedy="Name the job as run:ID or pid:N.",
        )


def record_until_interrupted(session: CaptureSession, sources: Sequence[Source]) -> None:
    """Record every source into the session. Ctrl-C stops the recording and keeps its data."""

    async def start() -> asyncio.Task[None]:
        return asyncio.create_task(_record_all(session, sources))

    async def wait() -> None:
        await asyncio.shield(recording)

    async def end_early() -> None:
        session.stopping.set()
        await recording

    recording = block(start())
    try:
        block(wait())
    except KeyboardInterrupt:
        block(end_early())


async def _record_all(session: CaptureSession, sources: Sequence[Source]) -> None:
    async with session.connections:
        await session.run_all({source_name(source): _record(session, source) for source in sources})


def _record(session: CaptureSession, source: Source) -> Awaitable[None]:
    if isinstance(source, Server):
        from hive.profiler.captures import xla

        return xla.record(session, source)
    if isinstance(source, Process):
        return py_spy.record(session, source)
    return hook_client.record(session, source)
