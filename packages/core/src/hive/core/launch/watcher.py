"""Stays behind on this machine to end a detached, distributed run at its first failure.

Nodes need not be able to log in to each other, so no rank can do that for the rest.
"""

import asyncio
import os
import sys


async def watch(run_id: str) -> None:
    from hive.core.launch.runs import Run
    from hive.core.remote.pool import Connections

    async with Connections() as connections:
        await Run.open(connections, run_id).wait()


if __name__ == "__main__" and os.fork() == 0:
    os.setsid()
    asyncio.run(watch(sys.argv[1]))
