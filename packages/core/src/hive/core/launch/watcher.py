"""Stays behind on this machine to end a detached, distributed run at its first failure.

Nodes need not be able to log in to each other, so no rank can do that for the rest.
"""

import asyncio
import json
import os
import subprocess
import sys

from hive.core import terminal


def start(run_id: str, without: list[str]) -> None:
    """`without` names variables that it must not inherit."""
    subprocess.run(
        [sys.executable, "-P", "-m", __name__, run_id],
        input=json.dumps(terminal.passphrases).encode(),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={name: value for name, value in os.environ.items() if name not in without},
        check=False,
    )


async def _watch(run_id: str) -> None:
    from hive.core import Connections, Run

    async with Connections() as connections:
        await Run.open(connections, run_id).wait()


if __name__ == "__main__":
    terminal.passphrases.update(json.load(sys.stdin))
    os.setsid()
    if os.fork() == 0:
        asyncio.run(_watch(sys.argv[1]))
