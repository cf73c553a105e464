"""Captures from whatever is running now."""

import asyncio
import os
from collections.abc import Awaitable, Sequence
from datetime import timedelta

from hive.core import InputError, Target, block
from hive.profiler.capturing import ranks, spy
from hive.profiler.capturing.logdir import Capture, destination
from hive.profiler.capturing.options import Options, duration_of
from hive.profiler.capturing.session import Session
from hive.profiler.capturing.sources import Process, Server, Source, name_of, resolve


def capture(
    *sources: str,
    duration: str | timedelta | None = None,
    steps: int | None = None,
    logdir: str | os.PathLike[str] = "profiles",
    stacks: bool = False,
    memory: bool = False,
    attempts: int = 3,
) -> Capture:
    """Record each source: a profiler server's `HOST:PORT`, a selector that gives a run, such as
    `run:ID` or `job:7`, or a Python process as `pid:N` or `pid:N@NODE`.

    It records for `duration` (2 s), or for `steps` steps of PyTorch, whose allocations `memory`
    adds. With `stacks`, a run is sampled whatever its framework. A server is tried `attempts`
    times. Ctrl-C ends the capture early and keeps the data, and a second one abandons it.

    The traces go to a new folder under `logdir/plugins/profile`, which may be a URL. Sources that
    give none are listed in the result's `missing`. If all give none, a `HiveError` says why.
    """
    options = Options(
        duration=duration_of(duration), steps=steps, stacks=stacks, memory=memory, attempts=attempts
    )
    return capture_from(resolve(sources), options, logdir)


def capture_from(
    sources: Sequence[Source], options: Options, logdir: str | os.PathLike[str]
) -> Capture:
    for source in sources:
        _check(source, options)
    with destination(logdir) as place:
        session = Session(options, place.folder)
        record_until_interrupted(session, sources)
        return place.keep(session)


def _check(source: Source, options: Options) -> None:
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


def record_until_interrupted(session: Session, sources: Sequence[Source]) -> None:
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


async def _record_all(session: Session, sources: Sequence[Source]) -> None:
    async with session.connections:
        await session.each({name_of(source): _record(session, source) for source in sources})


def _record(session: Session, source: Source) -> Awaitable[None]:
    if isinstance(source, Server):
        from hive.profiler.capturing import xla

        return xla.record(session, source)
    if isinstance(source, Process):
        return spy.record(session, source)
    return ranks.record(session, source)
