"""Captures from whatever is running now."""

import asyncio
import os
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from hive.core import Connections, HiveError, InputError, Target, block, parse_duration
from hive.profiler.capturing.logdir import Capture, capture_folder, gathered
from hive.profiler.capturing.sampling import rank_name, sample_ranks
from hive.profiler.capturing.sources import Server, resolve

MAX_DURATION = timedelta(hours=1)


def capture(
    *sources: str,
    duration: str | timedelta = "2s",
    logdir: str | os.PathLike[str] = "profiles",
) -> Capture:
    """Record each source, a profiler server's `HOST:PORT` or a selector such as `run:ID`.

    The traces go to a new folder under `logdir/plugins/profile`. Sources that give none are listed
    in the result's `missing`. If all give none, a `HiveError` says why.
    """
    length = parse_duration(duration)
    if length > MAX_DURATION:
        raise InputError(f"The duration '{duration}' is longer than the limit of one hour.")
    servers, ranks = resolve(sources)
    with capture_folder(logdir) as folder:
        outcomes = block(_capture(servers, ranks, length, folder))
        return gathered(folder, [*map(str, servers), *map(rank_name, ranks)], outcomes)


async def _capture(
    servers: Sequence[Server], ranks: Sequence[Target], duration: timedelta, folder: Path
) -> list[Path | HiveError]:
    async with Connections() as connections, asyncio.TaskGroup() as group:
        tasks = []
        if servers:
            from hive.profiler.capturing.xla import capture_servers

            tasks.append(group.create_task(capture_servers(connections, servers, duration, folder)))
        tasks.append(group.create_task(sample_ranks(connections, ranks, duration, folder)))
    return [outcome for task in tasks for outcome in task.result()]
