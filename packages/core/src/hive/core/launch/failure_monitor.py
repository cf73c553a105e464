"""A daemon on this machine that ends a detached, distributed run when one rank fails.

No rank can do that for the others, because nodes may be unable to log in to each other.
"""

import asyncio
import json
import os
import sys

from hive.core import terminal


async def _watch(run_id: str) -> None:
    # These are imported after the fork, so that the client does not wait for them.
    from hive.core.launch.runs import Run
    from hive.core.remote.pool import Connections

    async with Connections() as connections:
        await Run.open(connections, run_id).wait()


if __name__ == "__main__":
    terminal.passphrases.update(json.load(sys.stdin))
    os.setsid()
    if os.fork() == 0:
        asyncio.run(_watch(sys.argv[1]))
